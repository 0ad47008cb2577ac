"""The autograd node that every operator shares."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from halofuse._plans.plan import Arrays, Options, Wanted
from halofuse._torch import private


@dataclass(slots=True)
class Step:
    """All that a node needs to know beforehand. Calls that are alike share one, as `ctx.step`."""

    evaluate: Callable[..., Arrays]
    save: Callable[[Any, Arrays, Arrays], Arrays]
    backward: Callable[[Any, Arrays], Arrays]
    options: Options
    backward_options: Options
    wanted: Wanted
    results: int
    no_gradients: tuple[None, ...]


def record(ctx: Any, step: Step, tensors: Arrays, outputs: Arrays) -> Arrays:
    ctx.step = step
    outputs = step.save(ctx, tensors, outputs)
    if len(outputs) > 1:
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*[t for t in outputs[step.results :] if t is not None])
    return outputs


def backward(ctx: Any, *upstreams: Any) -> Arrays:
    step = ctx.step
    if True not in step.wanted or (upstreams[0] is None and all(u is None for u in upstreams)):
        return (None,) * len(ctx.needs_input_grad)
    return None, *step.backward(ctx, upstreams), *step.no_gradients


def _forward(ctx: Any, step: Step, *tensors: Any) -> Arrays:
    """This older form, which is given the context, is much the quicker to call."""
    return record(ctx, step, tensors, step.evaluate(*tensors))


def recorder(name: str) -> Callable[..., Arrays]:
    """Runs a step on tensors, in a node that profiles and error messages know by this name."""
    members = {"forward": staticmethod(_forward), "backward": staticmethod(backward)}
    function = type(name.title().replace("_", ""), (torch.autograd.Function,), members)
    return private.quick_apply(function)
