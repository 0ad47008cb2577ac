"""The autograd node that every operator shares. Its usual passes are in `bindings/eager.cpp`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch

from halofuse._base import core
from halofuse._base.plan import Arrays
from halofuse._base.signature import Options
from halofuse._torch import private

Wanted: TypeAlias = Sequence[bool]
"""For each tensor, whether it is to get a gradient."""


class Step(core.Step):
    """All that a node can know beforehand. Calls that are alike share one, as `ctx.step`.

    Args:
        evaluate: Gives the outputs of the tensors.
        saved: The places, among the tensors and then the outputs, of what the node keeps.
        detached: The places of the outputs that cannot be differentiated, in order.
        backward: Gives the tensors' gradients, from the context and the upstream gradients.
        options, wanted, backward_options: For `backward` to read.
        stored: How many of the last outputs are the tensors' gradients, written early. They
            are saved after the tensors, and not returned.
        rescale: Scales those in place, by an upstream gradient that comes before them.
        gpu: The CUDA device that they are on, whose stream may be in a graph capture.
    """

    def __init__(
        self,
        evaluate: Callable[..., Arrays],
        saved: Sequence[int | None],
        detached: Sequence[int],
        backward: Callable[[Any, Arrays], Arrays],
        *,
        options: Options,
        wanted: Wanted,
        backward_options: Options,
        stored: int = 0,
        rescale: Callable[..., None] | None = None,
        gpu: int | None = None,
    ) -> None:
        super().__init__(
            evaluate=evaluate,
            saved=saved,
            detached=detached,
            stored=stored,
            rescale=rescale,
            gpu=gpu,
        )
        self.backward, self.wanted = backward, wanted
        self.options, self.backward_options = options, backward_options


def backward(ctx: Any, *upstreams: Any) -> Arrays:
    step, gradients = ctx.step, (None,) * len(ctx.needs_input_grad)
    if True not in step.wanted or (upstreams[0] is None and all(u is None for u in upstreams)):
        return gradients
    return (None, *step.backward(ctx, upstreams), *gradients)[: len(gradients)]


def recorder(name: str) -> Callable[..., Arrays]:
    """Runs a step on tensors, in a node that profiles and error messages know by this name."""
    members = {"forward": staticmethod(core.record), "backward": staticmethod(backward)}
    function = type(name.title().replace("_", ""), (torch.autograd.Function,), members)
    return private.quick_apply(function, core.backward_method(backward))
