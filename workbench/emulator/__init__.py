"""CUDA on the CPU: a real verdict where there is no GPU, and a closer look at every access than a GPU allows.

kernel/     CUDA's language and intrinsics for g++, which compiles kernels with a hook before each access
runtime/    threads as fibers; the checks and counts behind the hooks; CUDA's calls for launchers
kernels     compiles device code against kernel/
launchers   compiles an extension's host code, so that it takes the CPU for the GPU
pretence    does as much for the candidate's Python
machine     loads all of these beside the runtime, and reads its reports
findings    puts a report into words and a verdict

nvcc has already accepted whatever comes here, so an error in any step is the emulator's lack, not the user's fault.
"""


class Unsupported(Exception):
    """The message completes "The emulator cannot run"; `line` is the user's."""

    def __init__(self, what: str, line: int | None = None) -> None:
        super().__init__(what)
        self.line = line
