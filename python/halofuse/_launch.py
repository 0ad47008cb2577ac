"""Ctrl-C while the `halofuse` command is still being imported, which is most of a short run.

Python imports the package, and so NumPy, before any code of the command can run, and an interrupted
import ends in a traceback. So the package imports this first. It leaves other programs alone.
"""

import os
import re
import signal
import sys
import threading


def _stop(*_: object) -> None:
    os.write(2, b"error: interrupted\n")
    os._exit(128 + signal.SIGINT)  # Nothing has been started that would need tidying.


def _is_the_command() -> bool:
    words = getattr(sys, "argv", None) or [""]
    # While Python looks for a module to run, its name is only among the original arguments.
    if words[0] == "-m" and len(words) < len(sys.orig_argv):
        return bool(re.fullmatch(r"(-\w*m)?halofuse", sys.orig_argv[-len(words)]))
    return os.path.basename(words[0]) in ("halofuse", "halofuse.exe")


def hand_over() -> None:
    """From here on Ctrl-C raises KeyboardInterrupt, so that the command can tidy up."""
    if signal.getsignal(signal.SIGINT) is _stop:
        signal.signal(signal.SIGINT, signal.default_int_handler)


if (
    _is_the_command()
    and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    and threading.current_thread() is threading.main_thread()
):
    signal.signal(signal.SIGINT, _stop)
