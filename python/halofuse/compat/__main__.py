"""Run an unmodified script with halofuse in place of fused_ssim, pytorch_msssim and fused_lncc,
and of MONAI's and VoxelMorph's SSIM and local correlation.

--replace PACKAGE.MODULE.FUNCTION  also replace the program's own SSIM, if it gives the
                                   same results; may be repeated
--torchmetrics                     also replace torchmetrics' SSIM
"""

from __future__ import annotations

import runpy
import sys
from pathlib import Path
from typing import NoReturn

from halofuse.compat import _launcher

_USAGE = "usage: python -m halofuse.compat [options] (SCRIPT | -m MODULE) [its arguments ...]"


def _fail(problem: str) -> NoReturn:
    print(f"{_USAGE}\nhalofuse.compat: {problem}", file=sys.stderr)
    sys.exit(2)


def _check(function: str, program: str) -> None:
    module, _, name = function.rpartition(".")
    if not module or not name.isidentifier() or "/" in module or module.endswith(".py"):
        _fail(f"--replace takes a name such as utils.loss_utils.ssim; got {function!r}")
    if module in ("__main__", program):
        _fail(f"{function} is in the program itself; --replace needs a module that it imports")


def main(arguments: list[str]) -> None:
    """Not argparse, which would claim some of the script's arguments, such as `--`."""
    command, functions, torchmetrics, is_module = list(arguments), [], False, False
    while command and command[0].startswith("-") and not is_module:
        flag = command.pop(0)
        if flag in ("-h", "--help"):
            print(_USAGE, __doc__, sep="\n\n", end="")
            return
        if flag == "-m":
            is_module = True
        elif flag == "--torchmetrics":
            torchmetrics = True
        elif flag == "--replace":
            functions.append(command.pop(0) if command else "")
        elif flag.startswith("--replace="):
            functions.append(flag.partition("=")[2])
        else:
            _fail(f"there is no option {flag!r}")
    if not command or not (is_module or Path(command[0]).exists()):
        _fail(f"there is no script {command[0]!r}" if command else "nothing to run")
    for function in functions:
        _check(function, command[0] if is_module else Path(command[0]).stem)

    _launcher.prepare(functions, torchmetrics)
    sys.argv = command
    if is_module:
        runpy.run_module(command[0], run_name="__main__", alter_sys=True)
        return
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = str(Path(command[0]).resolve().parent)
    runpy.run_path(str(Path(command[0]).absolute()), run_name="__main__")


if __name__ == "__main__":
    main(sys.argv[1:])
