"""Changes a module as it is imported, before its importer can take a name from it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_actions: dict[str, list[Callable[[ModuleType], None]]] = {}


class _Loader(Loader):
    def __init__(self, spec: ModuleSpec, original: Loader) -> None:
        self._spec, self._original = spec, original

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self._original.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._original
        self._original.exec_module(module)
        for action in _actions[self._spec.name]:
            action(sys.modules.get(self._spec.name, module))  # It may have put another there.


class _Finder(MetaPathFinder):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname not in _actions:
            return None
        for finder in sys.meta_path:
            spec = None if finder is self else finder.find_spec(fullname, path, target)
            if spec is not None and spec.loader is not None:
                spec.loader = _Loader(spec, spec.loader)
                return spec
        return None


_FINDER = _Finder()


def after_import(name: str, action: Callable[[ModuleType], None]) -> None:
    """Call `action` with that module whenever it is imported, and now if it has been."""
    if action not in _actions.setdefault(name, []):
        _actions[name].append(action)
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    if (module := sys.modules.get(name)) is not None:
        action(module)


def rebind(original: object, replacement: object) -> None:
    """In every module outside halofuse that holds the original, under whatever name."""
    for name, module in list(sys.modules.items()):
        # A lazy module would load if it were looked into.
        if type(module) is ModuleType and name.partition(".")[0] != "halofuse":
            names = vars(module)
            names.update(
                {key: replacement for key, held in names.copy().items() if held is original}
            )
