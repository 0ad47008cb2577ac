"""The `halofuse` command, a layer over the NumPy API. docs/command-line.md is its manual.

A comparison flows through `pairing` (names), `readers` (files to pictures), `framing` (which pixels
count), `reconcile` (two pictures to two comparable arrays) and `scoring`, then out through
`tables`, `heat` and `report`. `tabulate` makes one for each of its `methods`, and their `ranking`
goes out through `typeset` and `ranking_report`.
"""

from __future__ import annotations

import sys
import traceback
from argparse import Namespace
from collections.abc import Sequence
from contextlib import redirect_stdout

from halofuse.cli import arguments
from halofuse.cli.console import Console
from halofuse.cli.errors import Status, UsageError


def _run(request: Namespace, console: Console) -> Status:
    # The imaging libraries are loaded only by the command that needs them.
    if request.command == "info":
        from halofuse.cli.info import info

        return info(request.json, console)
    if request.command == "doctor":
        from halofuse.cli.doctor.report import doctor

        return doctor(console)
    if request.command == "table":
        from halofuse.cli.tabulate import tabulate

        return tabulate(request, console)
    from halofuse.cli.compare import compare

    return compare(request, console)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status."""
    console = Console()
    try:
        request = arguments.parse(sys.argv[1:] if argv is None else argv)
        with redirect_stdout(sys.stderr):  # What a library prints must not land among the results.
            status = _run(request, console)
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
