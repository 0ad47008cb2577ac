"""A checked call, ready to be run on any arrays of the dtypes and layouts that it was made for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from halofuse._base import core

Arrays: TypeAlias = tuple[Any, ...]
"""Of any one framework, with None for those that are absent."""
Runner: TypeAlias = Callable[..., Arrays]
Allocator: TypeAlias = Callable[[], Any]

_MOST_REMEMBERED = 8192


class Plan:
    """`run` makes an output with each allocator, and gives `kernel` the inputs and then those."""

    made = False
    """Whether any has been, by which the launcher knows that a program called halofuse."""

    def __init__(self, kernel: Callable[..., None], *allocators: Allocator | None) -> None:
        Plan.made = True
        self.allocators = allocators
        self.run: Runner = core.Runner(kernel, allocators).run

    def unfilled(self, *inputs: Any) -> Arrays:
        return tuple(allocate and allocate() for allocate in self.allocators)


def remember(runners: dict[bytes | None, Runner], key: bytes | None, run: Runner) -> None:
    """For `core.replay` to find."""
    if len(runners) >= _MOST_REMEMBERED:
        # Not the oldest: in a cycle through a data set, those are the next to be needed.
        for stale in list(runners)[::2]:
            runners.pop(stale, None)
    if key:
        runners[key] = run
