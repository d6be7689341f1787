"""The next cell's latency after each kind of accident, and memory over many runs. Needs an otherwise idle GPU."""

import argparse
import threading
import time

import psutil
import pynvml

import notebook

ENDLESS = notebook.edited_cell("while (*(volatile const float*)x >= 0) {}")
ACCIDENTS = (
    ("nothing", "%%cuda\n" + notebook.edited_cell(), "correct"),
    ("an illegal access", "%%cuda\n" + notebook.edited_cell("y[1ull << 40] = 0;"), "runtime_error"),
    ("an endless kernel", "%%cuda --timeout 2\n" + ENDLESS, "timeout"),
    ("a segfault", "%%cuda\nimport ctypes\ndef forward(self, x):\n    ctypes.string_at(0)", "runtime_error"),
)


def next_cell(book: notebook.Notebook, accident: str) -> None:
    elapsed_s = book.judge("%%cuda\n" + notebook.edited_cell())
    print(f"After {accident:<18} next verdict in {elapsed_s:.2f} s; variables intact: {book.value('kept') == [1, 2]}")


def memory(book: notebook.Notebook) -> str:
    time.sleep(notebook.TYPING_S)  # with the spare ready, so that readings are alike
    kernel = psutil.Process(book.value("__import__('os').getpid()"))
    workers = kernel.children(recursive=True)
    gpu_bytes = pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByIndex(0)).used
    return (
        f"notebook {kernel.memory_info().rss / 2**20:.1f} MiB and {kernel.num_fds()} descriptors, "
        f"{len(workers)} workers {sum(worker.memory_info().rss for worker in workers) / 2**20:.0f} MiB, "
        f"GPU {gpu_bytes / 2**20:.0f} MiB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    runs = parser.parse_args().runs
    pynvml.nvmlInit()
    with notebook.opened() as book:
        book.run("kept = [1, 2]")
        for accident, cell, verdict in ACCIDENTS:
            book.judge(cell, verdict)
            next_cell(book, accident)
        threading.Timer(3.0, book.manager.interrupt_kernel).start()
        elapsed_s, shown = book.run("%%cuda\n" + ENDLESS)
        print(f"An endless kernel ended with {shown}, {elapsed_s - 3.0:.2f} s after the interrupt")
        next_cell(book, "an interrupt")

        print(f"Before: {memory(book)}")
        for _ in range(runs):
            book.judge("%%cuda again\n" + notebook.edited_cell())
        print(f"After {runs} runs: {memory(book)}")


if __name__ == "__main__":
    main()
