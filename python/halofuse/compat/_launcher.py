"""Arranges the launcher's replacements, and tells the user what became of them.

Each waits for the program to import its module, so the program's own order of imports holds, and
so does whatever it puts in `sys.path` or the environment first.
"""

from __future__ import annotations

import atexit
import functools
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import NoReturn

from halofuse._base.plan import Plan
from halofuse.compat import _hooks, _install

_TORCHMETRICS = "torchmetrics' SSIM"
_awaited: dict[str, str] = {}
"""What was asked for and is not yet replaced, and the module of each."""
_said: set[str] = set()


def say(message: str) -> None:
    if message not in _said:
        _said.add(message)
        print(f"halofuse.compat: {message}", file=sys.stderr)


def _refuse(what: str, reason: object) -> NoReturn:
    atexit.unregister(_sum_up)
    say(f"cannot replace {what}: {reason}")
    sys.exit(2)


def _sum_up() -> None:
    for what, module in _awaited.items():
        say(f"{what} was not replaced: the program never imported {module}")
    if not Plan.made:
        say(
            "the program ended without calling halofuse in this process. For an SSIM of its own, "
            "add --replace package.module.function; for torchmetrics', --torchmetrics"
        )


def _replace_in(what: str, module: ModuleType) -> None:
    from halofuse.compat import _replace

    try:
        if what == _TORCHMETRICS:
            _replace.replace_torchmetrics()
        elif callable(original := getattr(module, name := what.rpartition(".")[2], None)):
            note = f"a call of {what} is unlike those compared; such calls run the original"
            _replace.replace_function(original, lambda: say(note))
        else:
            _refuse(what, f"{module.__name__} has no function {name!r}")
    except _replace.DiffersError as error:
        _refuse(what, error)
    _awaited.pop(what, None)
    say(f"replaced {what}")


def _announcer(name: str) -> Callable[[ModuleType], None]:
    def announce(module: ModuleType) -> None:
        if name == _install.RASTERISER:
            say(f"replaced fusedssim and fusedssim_backward in {name}")
        elif module.__name__.startswith("halofuse."):
            say(f"replaced {name}")
        else:
            say(f"{name} was not replaced: {module.__file__} comes first")

    return announce


def _announce_classes(_: ModuleType) -> None:
    from halofuse.compat import _methods

    for name in _methods.replaced:
        say(f"replaced {name}")


def prepare(functions: Sequence[str], torchmetrics: bool) -> None:
    _install.install()
    atexit.register(_sum_up)
    for name in (*_install.stand_ins(), _install.RASTERISER):
        _hooks.after_import(name, _announcer(name))
    for name in _install.WITH_CLASSES:
        _hooks.after_import(name, _announce_classes)
    _awaited.update({function: function.rpartition(".")[0] for function in functions})
    if torchmetrics:
        _awaited[_TORCHMETRICS] = "torchmetrics"
    for what, module in list(_awaited.items()):
        _hooks.after_import(module, functools.partial(_replace_in, what))
