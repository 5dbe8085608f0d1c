"""Progress bars and notes written to the terminal, never to a stored notebook."""

import io
import sys
from typing import TextIO

from tqdm import tqdm


def get_terminal() -> TextIO:
    """Return standard error or, in a non-interactive kernel, the kernel process's standard error.

    Whatever such a kernel (papermill's, nbval's) writes to ``sys.stderr`` becomes cell output.
    """
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    kernel = getattr(shell, "kernel", None)
    if kernel is None or kernel.get_parent().get("content", {}).get("allow_stdin"):
        return sys.stderr
    try:
        descriptor = sys.stderr.fileno()
    except io.UnsupportedOperation:  # this kernel has not redirected the descriptor
        descriptor = 2
    return open(descriptor, "w", encoding="utf-8", closefd=False)


def show_progress(description: str, total: int, unit: str) -> tqdm:
    """Return a progress bar that appears after a delay of two seconds."""
    stream = get_terminal()
    interval = 0.2 if stream.isatty() else 10  # a log file keeps every redraw
    return tqdm(
        desc=description, total=total, unit=unit, file=stream, delay=2, mininterval=interval
    )


def print_note(text: str) -> None:
    """Print `text` to the terminal, outside any stored notebook output."""
    print(text, file=get_terminal(), flush=True)
