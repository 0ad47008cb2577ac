"""The `halofuse` command, a layer over the NumPy API. docs/command-line.md is its manual.

A comparison flows through `listing` and `pairing` (names), `readers` (files to pictures), `framing`
(which pixels count), `reconcile` (two pictures to two comparable arrays, with `levels` and
`colour`) and `scoring`, then out through `tables`, `heat` and `report`. `tabulate` makes one for
each of its `methods`, and their `ranking` goes out through `typeset` and `report`.
"""

from __future__ import annotations

import sys
import traceback
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from functools import partial

from halofuse import _launch
from halofuse.cli import arguments
from halofuse.cli.console import Console
from halofuse.cli.errors import Status, UsageError


def _command(request: Namespace) -> Callable[[Console], Status]:
    """Each loads only the libraries that it needs."""
    if request.command == "info":
        from halofuse.cli.info import info

        return partial(info, request.json)
    if request.command == "doctor":
        from halofuse.cli.doctor.report import doctor

        return doctor
    if request.command == "table":
        from halofuse.cli.tabulate import tabulate

        return partial(tabulate, request)
    from halofuse.cli.compare import compare

    return partial(compare, request)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status."""
    console = Console()
    try:
        command = _command(arguments.parse(sys.argv[1:] if argv is None else argv))
        _launch.hand_over()
        with redirect_stdout(sys.stderr):  # What a library prints must not land among the results.
            status = command(console)
    except UsageError as error:
        console.say("error", str(error))
        return Status.USAGE
    except KeyboardInterrupt:
        console.say("error", "interrupted")
        return Status.INTERRUPTED
    except Exception:
        # Python's own status for this is 1, which a script would take for a low score.
        traceback.print_exc()
        return Status.BUG
    return max(status, console.status, key=Status.gravity)
