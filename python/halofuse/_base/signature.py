"""A pass of an operator as the core declares it, and the reading of a call's keyword arguments.

include/halofuse/signature.h describes the parameters. Nothing here calls the core before a plan is
asked for, so `torch.compile` can trace the rest.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from halofuse._base import arguments, core
from halofuse._base.plan import Arrays

Given: TypeAlias = Mapping[str, Any]
"""Arguments by name. One that is left out has the default that the core declares."""
Options: TypeAlias = tuple[Any, ...]
"""All but the arrays, as plain values in the signature's order."""
Translate: TypeAlias = Callable[[str, Given], Given]

_READERS: Mapping[core.Kind, Callable[[str, str, Any], Any]] = {
    core.Kind.flag: lambda _op, _name, value: bool(value),
    core.Kind.integer: arguments.integer,
    core.Kind.number: arguments.number,
    core.Kind.integers: lambda _op, _name, values: tuple(values),
    core.Kind.numbers: arguments.numbers_of,
}


def _nothing(op: str, given: Given) -> Given:
    return {}


def is_array(value: object) -> bool:
    if value is None or isinstance(value, (float, int, tuple, list, np.generic)):
        return False
    return arguments.is_tensor(value) or hasattr(value, "__dlpack__") or hasattr(value, "aval")


class Signature:
    """`translate` gives the options that follow from public arguments of other names or forms.
    `forward` is the pass that this one derives from, unless it is a forward pass itself."""

    def __init__(
        self,
        native: core.Signature,
        translate: Translate = _nothing,
        forward: Signature | None = None,
    ) -> None:
        self.native, self.translate = native, translate
        self.forward: Signature = forward or self
        self.outputs = native.outputs
        self.names = tuple(tensor.name for tensor in native.tensors)
        self.places = {name: at for at, name in enumerate(self.names)}
        self.roles = tuple(tensor.role for tensor in native.tensors)
        self.optional = tuple(tensor.optional for tensor in native.tensors)
        self.sources = tuple(tensor.has_gradient for tensor in native.tensors)
        self._options = tuple(
            (o.name, _READERS[o.kind], o.optional, _frozen(o.fallback), dict(o.choices))
            for o in native.options
        )
        # What may be an array or an option, and whether that is a list.
        self._either = {
            o.name: o.kind is core.Kind.numbers for o in native.options if o.name in self.places
        }
        fields: Any = collections.namedtuple("fields", [o.name for o in native.options])  # type: ignore[misc]
        self.named: Callable[[Sequence[Any]], Any] = fields._make

    @functools.cached_property
    def backward(self) -> Signature:
        return Signature(self.native.backward, self.translate, self)

    @functools.cached_property
    def with_gradients(self) -> Signature:
        return Signature(self.native.with_gradients, self.translate, self)

    def choices(self, name: str) -> dict[str, int]:
        return next(choices for option, *_, choices in self._options if option == name)

    def settled(self, op: str, given: Given, settle: Callable[..., Any]) -> Given:
        """With each array that may stand for an option as what kernels will read: an array of the
        framework's own, or that option. `settle(op, name, is_list, given)` decides for its own
        arrays, and returns None for any other. One that can have a gradient from the kernels is
        taken as it is, like any other array."""
        settled = dict(given)
        for name, is_list in self._either.items():
            if not is_array(value := given.get(name)) or self.sources[self.places[name]]:
                continue
            if (own := settle(op, name, is_list, given)) is not None:
                settled[name] = own
            elif is_list:
                settled[name] = arguments.elements_of(op, name, value)
            elif isinstance(value, np.ndarray) and value.ndim == 0:
                settled[name] = value.item()
        return settled

    def arrays_in(self, given: Given) -> Arrays:
        return tuple(
            [
                None if name in self._either and not is_array(given.get(name)) else given.get(name)
                for name in self.names
            ]
        )

    def options_of(self, op: str, given: Given) -> Options:
        """Their Python types are checked here, and their values by the core."""
        given = {**given, **self.translate(op, given)}
        options = []
        for name, read, optional, fallback, choices in self._options:
            if name not in given or (name in self._either and is_array(given[name])):
                options.append(fallback)
            elif choices:
                options.append(arguments.choice(op, name, given[name], choices))
            else:
                is_left_out = optional and given[name] is None
                options.append(None if is_left_out else read(op, name, given[name]))
        return tuple(options)

    def wanting(self, given: Given, *names: str) -> tuple[bool, ...]:
        """The `wanted` of a pass that derives from this one, for those named that are given."""
        return tuple([name in names and given.get(name) is not None for name in self.names])


def _frozen(value: object) -> object:
    return tuple(value) if isinstance(value, list) else value
