"""Run an unmodified script with halofuse in place of fused_ssim and pytorch_msssim."""

from __future__ import annotations

import runpy
import sys
from pathlib import Path

from halofuse.compat import install

_USAGE = "usage: python -m halofuse.compat (SCRIPT | -m MODULE) [its arguments ...]"


def main(arguments: list[str]) -> None:
    """Not argparse, which would claim some of the script's arguments, such as `--`."""
    if arguments[:1] in (["-h"], ["--help"]):
        print(_USAGE, __doc__, sep="\n\n")
        return
    is_module = arguments[:1] == ["-m"]
    command = arguments[1:] if is_module else arguments
    if not command or not (is_module or Path(command[0]).exists()):
        problem = f"there is no script {command[0]!r}" if command else "nothing to run"
        print(f"{_USAGE}\nhalofuse.compat: {problem}", file=sys.stderr)
        sys.exit(2)

    install()
    sys.argv = command
    if is_module:
        runpy.run_module(command[0], run_name="__main__", alter_sys=True)
        return
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = str(Path(command[0]).resolve().parent)
    runpy.run_path(str(Path(command[0]).absolute()), run_name="__main__")


if __name__ == "__main__":
    main(sys.argv[1:])
