"""Examines each back end in its own process, which a bad kernel or driver may end or hang."""

from __future__ import annotations

import multiprocessing
import signal
import sys
from collections.abc import Iterator
from typing import Any

from halofuse.cli.console import Console
from halofuse.cli.doctor import examination
from halofuse.cli.doctor.examination import Finding
from halofuse.cli.doctor.targets import Target, survey
from halofuse.cli.errors import Status
from halofuse.cli.info import info

_PATIENCE = 300
"""Seconds for one step, which may include importing torch and compiling the GPU's kernels."""


def _examine(target: Target, names: list[str], pipe: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The command answers Ctrl-C, and ends this.
    sys.stdout = sys.stderr
    steps = examination.steps(target)
    for name in names:
        pipe.send(examination.take(steps[name], target))


def _findings(target: Target) -> Iterator[tuple[str, Finding]]:
    """After a step that ends or hangs the process, a new one takes the rest."""
    context, names = multiprocessing.get_context("spawn"), list(examination.steps(target))
    while names:
        receiver, sender = context.Pipe(duplex=False)
        process = context.Process(target=_examine, args=(target, names, sender), daemon=True)
        process.start()
        sender.close()
        try:
            while names and receiver.poll(_PATIENCE):
                finding = receiver.recv()
                yield names.pop(0), finding
            fate = f"no answer in {_PATIENCE} seconds"
        except (EOFError, BrokenPipeError):
            process.join()
            code = process.exitcode or 0
            how = signal.strsignal(-code) if code < 0 else f"status {code}"
            fate = f"the process ended: {how}"
        finally:
            process.kill()
            process.join()
            receiver.close()
        if names:
            yield names.pop(0), Finding(False, fate)


def doctor(console: Console) -> Status:
    info(False, console)
    targets, notes, faults = survey()
    for line in ("", *notes, "Errors are relative, against float64. The kernels follow them."):
        console.print(line)
    for target in targets:
        console.print()
        console.print(target.name)
        for name, finding in _findings(target):
            first, *rest = finding.text.splitlines()
            console.print(f"  {'ok' if finding.is_right else 'FAIL':<6}{name:<24}{first}".rstrip())
            for line in rest:
                console.print(f"{'':<8}{line}")
            if not finding.is_right:
                faults.append(f"{name} on {target.name}")
    console.print()
    for line in [f"FAILED: {fault}" for fault in faults] or ["Every check passed."]:
        console.print(line)
    return Status.UNHEALTHY if faults else Status.OK
