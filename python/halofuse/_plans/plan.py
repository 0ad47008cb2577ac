"""A checked call, ready to be run on any arrays of the dtypes and layouts that it was made for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

from halofuse._base import core

Arrays: TypeAlias = tuple[Any, ...]
"""Tensors or NumPy arrays, with None for those that are absent."""
Options: TypeAlias = tuple[Any, ...]
"""The other arguments, checked, in the order of the registered operator's schema."""
Wanted: TypeAlias = Sequence[bool]
Allocator: TypeAlias = Callable[[], Any]

ABSENT: Allocator = type(None)


class Library(Protocol):
    """What a plan asks of NumPy or of PyTorch."""

    def spec(self, array: Any, /) -> core.TensorSpec: ...

    def allocator(self, like: Any, dtype: core.DType, shape: Sequence[int], /) -> Allocator:
        """Makes outputs beside `like`. Given its rank, they have its order of axes in memory."""


class Plan:
    """`run` makes an output with each allocator, and gives `kernel` the inputs and then those."""

    made = False
    """Whether any has been, by which the launcher knows that a program called halofuse."""

    def __init__(self, kernel: Callable[..., None], *allocators: Allocator) -> None:
        Plan.made = True
        self.allocators = allocators
        self.run: Callable[..., Arrays] = core.Runner(kernel, allocators).run

    def unfilled(self, *inputs: Any) -> Arrays:
        return tuple(allocate() for allocate in self.allocators)


def shape_by(rule: Sequence[core.SizeRule], shape: Sequence[int]) -> tuple[int, ...]:
    """The core's rule for an output, applied to sizes that may be a compiler's symbols."""
    return tuple(
        size.offset if size.axis is None else (shape[size.axis] + size.offset) // size.divisor
        for size in rule
    )


def gradients_of(library: Library, sources: Arrays, wanted: Wanted) -> list[Allocator]:
    return [
        library.allocator(source, library.spec(source).dtype, source.shape) if is_wanted else ABSENT
        for source, is_wanted in zip(sources, wanted, strict=False)
    ]
