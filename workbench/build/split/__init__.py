"""Builds a `load_inline` extension without letting nvcc read PyTorch's headers, which is where stock's time goes.

    preprocess   expands the user's own macros and headers, and leaves the libraries' alone
    parts        gives each declaration a form for the device, for the host, or for both
    units        keeps on each side what that side reaches; launches rewrites `<<<>>>` for the host
    device_unit  nvcc makes the machine code, from the same tokens as stock
    host_unit    g++ makes the launchers and the bindings, on the headers that lean and precompiled prepare
    link         joins them; the library finds its machine code in a file beside it, so a kernel edit links nothing
    blame        tells the user's error, which is reported, from ours, which goes to the stock route
    pipeline     runs these steps
    ahead        makes what builds share, before the first of them needs it

Any step may raise `Declined`. None of them imports torch.
"""

from collections.abc import Callable
from typing import Literal

# Told what a build is busy with, and why if it is the stock build.
Progress = Callable[[Literal["build", "headers", "stock"], str], None]


class Declined(Exception):
    """The split cannot be shown to do what stock does. The message is shown to the user."""
