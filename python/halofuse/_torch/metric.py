"""What the operators that compare two images share."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from halofuse._base import core, metrics, steps
from halofuse._base.plan import Plan
from halofuse._base.signature import Signature
from halofuse._torch import images
from halofuse._torch import tensors as library
from halofuse._torch.declared import Declared, Differentiable
from halofuse._torch.node import Step
from halofuse._torch.operator import Options, Tensors, Wanted, detached


class Metric(Differentiable):
    def __init__(self, signature: Signature) -> None:
        super().__init__(signature)
        names = "mask", "data_range", "target_alpha"
        self.constants = [signature.places[name] for name in names if name in signature.places]

    def batched(self, size: int, batch: Tensors, options: Options) -> Tensors | None:
        if not metrics.can_join(self.signature, batch, options):
            return None
        return metrics.as_more_images(images, self.signature, size, batch, options, self.dispatch)

    def states_units(self, tensors: Tensors, options: Options) -> bool:
        """Whether the call is taken at its word, as floats with a range are."""
        ranges, named = tensors[self.signature.places["data_range"]], self.signature.named(options)
        has_range = ranges is not None or named.data_range is not None
        return has_range and all(image.is_floating_point() for image in tensors[:2])

    def as_restated(
        self, tensors: Tensors, options: Options, evaluate: Callable[[Tensors], Tensors]
    ) -> Tensors | None:
        """Units that are not stated are judged on the caller's own images; the result is taken from
        there, so that no compiler drops that pass."""
        mask, named = self.constants[0], self.signature.named(options)
        if not self.learns(tensors, *self.constants[:2]):  # the mask, and any range
            return None
        is_sound = self.states_units(tensors, options)
        # The shapes of the steps' tensors are checked there too, before they can broadcast.
        has_steps = steps.has_steps(dict(zip(self.names, tensors, strict=True)), named)
        value = None if is_sound and not has_steps else evaluate(detached(tensors))[0]
        call = metrics.restated(
            images, self.signature, tensors, options, self.learns(tensors, mask)
        )
        if call is None:
            return None
        if value is None:
            return self(*call)
        result, *others = self(*call)
        return value + (result - result.detach()).nan_to_num(), *others


class WithGradients(Declared):
    """`<name>_with_gradients`: the outputs, and then the wanted gradients times a scale."""

    def __init__(self, of: OnePassMetric) -> None:
        super().__init__(of.signature.with_gradients, f"{of.name}_with_gradients")
        self.of, self.detached = of, of.detached

    def prepared(self, tensors: Tensors, options: Options) -> core.Prepared:
        self.of.before_planning(tensors[:-1], options[:-2])
        return super().prepared(tensors, options)

    def formula(self, tensors: Tensors, options: Options) -> Tensors:
        (*inputs, factor), (*own, scale, wanted) = tensors, options
        (result,) = self.of.formula(tuple(inputs), tuple(own))
        upstream = scale * (torch.ones_like(result) if factor is None else factor)
        gradients = self.of.gradient.formula((upstream, *inputs), (*own, wanted))
        return result, *[None] * (self.of.outputs - 1), *gradients


class OnePassMetric(Metric):
    """The forward pass writes the gradients along with the value, and the backward pass only scales
    them. In a direct call the first backward pass does that in place and hands them over; any later
    one computes them again, to the same bits. Gradients that are to be differentiated come from the
    backward operator."""

    def __init__(self, signature: Signature) -> None:
        super().__init__(signature)
        self.with_gradients = WithGradients(self)
        self.derived = [*self.derived, self.with_gradients]
        # As saved tensors, the gradients are released or offloaded whenever the images are.
        count, first = len(self.names), len(self.names) + self.outputs
        self._storing = {"saved": (*range(count), *range(first, first + count)), "stored": count}

    def before_planning(self, tensors: Tensors, options: Options) -> None:
        """Of a forward pass, with gradients or without."""

    def prepared(self, tensors: Tensors, options: Options) -> core.Prepared:
        self.before_planning(tensors, options)
        return super().prepared(tensors, options)

    def _early(self, tensors: Tensors, options: Options, *scale_and_wanted: Any) -> core.Prepared:
        return self.with_gradients.prepared((*tensors, None), (*options, *scale_and_wanted))

    def direct_step(self, tensors: Tensors, options: Options, wanted: Wanted) -> Step:
        prepared = self._early(tensors, options, 1.0, wanted)
        if not prepared.early_scale:
            return super().direct_step(tensors, options, wanted)
        if prepared.early_scale != 1:
            prepared = self._early(tensors, options, prepared.early_scale, wanted)
        plan = self.plan_of(prepared, tensors)
        backward = partial(self._scale_anew, plan, prepared.rescale)
        gpu = tensors[0].get_device() if tensors[0].is_cuda else None
        own = {"backward": backward, "rescale": prepared.rescale, "gpu": gpu, **self._storing}
        return self.step(tensors, options, wanted, plan.run, **own)

    def traced_step(self, tensors: Tensors, options: Options, wanted: Wanted) -> Step:
        """float16's scale depends on the size, which a graph must not, so that is computed late."""
        self.check(self.label, tensors, options)
        prepared = self._early(tensors, options, 1.0, wanted)
        is_half = any(w and t.dtype is torch.float16 for w, t in zip(wanted, tensors, strict=True))
        if is_half or not prepared.early_scale or not (result := prepared.outputs[0]):
            return super().traced_step(tensors, options, wanted)
        both = partial(self.with_gradients.below_autograd, (*options, 1.0, wanted))
        own = {"backward": partial(self._scale_by_operators, result.rule), **self._storing}
        return self.step(tensors, options, wanted, lambda *inputs: both(*inputs, None), **own)

    def _scale_anew(self, plan: Plan, rescale: Any, ctx: Any, upstreams: Tensors) -> Tensors:
        """For a backward pass of a direct call that cannot hand the stored gradients over."""
        upstream, tensors = upstreams[0], ctx.saved_tensors[: len(self.names)]
        if torch.is_grad_enabled() or not library.can_read(upstream):
            return self.gradient((upstream, *tensors), ctx.step.backward_options)
        gradients = plan.run(*tensors)[self.outputs :]
        rescale(upstream, *gradients)
        return gradients

    def _scale_by_operators(self, rule: Any, ctx: Any, upstreams: Tensors) -> Tensors:
        """A compiler can fuse these with whatever reads the gradients."""
        upstream, saved, count = upstreams[0], ctx.saved_tensors, len(self.names)
        if torch.is_grad_enabled():
            return self.gradient((upstream, *saved[:count]), ctx.step.backward_options)

        def scaled(gradient: torch.Tensor) -> torch.Tensor:
            factors = metrics.as_factors(upstream, rule, gradient.ndim)
            product = (gradient.to(upstream.dtype) * factors).to(gradient.dtype)
            return torch.where(gradient == 0, gradient, product)  # Hidden pixels keep 0.

        return tuple(None if gradient is None else scaled(gradient) for gradient in saved[count:])
