"""The SSIM family as operators.

The forward pass writes the gradients along with the value, and the backward pass only scales them.
In a direct call the first backward pass does that in place and hands them over; any later one
computes them again, to the same bits. Gradients that are to be differentiated come from the
backward operator.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from halofuse._base.arguments import IMAGE, MEAN, NONE
from halofuse._plans import ssim
from halofuse._plans.plan import Plan
from halofuse._plans.ssim import DATA_RANGE, MASK, PIXEL_WEIGHT
from halofuse._torch import constants, images, ssim_formula, ssim_v1, ssim_weights
from halofuse._torch import tensors as library
from halofuse._torch.node import Step
from halofuse._torch.operator import FusedOperator, Operator, Options, Tensors, Wanted
from halofuse._torch.registration import register

_named = ssim.Options._make
_INPUTS, _SOURCES = len(ssim.NAMES), 4


def _has_float16_gradient(tensors: Tensors, wanted: Wanted) -> bool:
    """Divided by the pixel count, one would underflow before a GradScaler's factor reached it."""
    return any(wanted[at] and tensors[at].dtype is torch.float16 for at in range(_SOURCES))


def _can_be_scaled(options: ssim.Options, wanted: Wanted) -> bool:
    """Whether each element of a gradient comes from one element of the result."""
    return options.reduction == MEAN or not (options.reduction == NONE or wanted[PIXEL_WEIGHT])


def _early_gain(passes: ssim.Passes, tensors: Tensors, wanted: Wanted) -> float:
    """The gain at which gradients can be stored during the forward pass; 0 if they cannot be."""
    if not _can_be_scaled(passes.options, wanted):
        return 0
    if not _has_float16_gradient(tensors, wanted):
        return 1
    # With any of these, their size depends on values that only the device has.
    is_bounded = all(tensors[at] is None for at in (PIXEL_WEIGHT, MASK, DATA_RANGE))
    return passes.native.float16_gain if is_bounded else 0


def _with_gradients(passes: ssim.Passes, wanted: Wanted, gain: float = 1.0) -> Plan:
    """The result, the four gradients of its sum times `gain`, and the other results."""
    result, *others = passes.results()
    native = partial(passes.native.with_gradients, gain)
    kernel = ssim_weights.adapted(native, passes, 0, _INPUTS + 1)
    return Plan(kernel, result, *passes.gradients(wanted), *others)


# As saved tensors, the gradients are released or offloaded whenever the images are.
_STORING = {
    "saved": (*range(_INPUTS), *range(_INPUTS + 1, _INPUTS + 1 + _SOURCES)),
    "stored": _SOURCES,
}


def _scale_anew(plan: Plan, rescale: Callable[..., None], ctx: Any, upstreams: Tensors) -> Tensors:
    """For a backward pass of a direct call that cannot hand the stored gradients over."""
    upstream, tensors = upstreams[0], ctx.saved_tensors[:_INPUTS]
    if torch.is_grad_enabled() or not library.can_read(upstream):
        return SSIM.gradient((upstream, *tensors), ctx.step.backward_options)
    gradients = plan.run(*tensors)[1 : 1 + _SOURCES]
    rescale(upstream, *gradients)
    return gradients


def _scale_by_operators(ctx: Any, upstreams: Tensors) -> Tensors:
    saved, options = ctx.saved_tensors, _named(ctx.step.options)
    if torch.is_grad_enabled():
        return SSIM.gradient((upstreams[0], *saved[:_INPUTS]), ctx.step.backward_options)
    return tuple(None if g is None else _scaled(g, upstreams[0], options) for g in saved[_INPUTS:])


def _scaled(gradient: Tensor, upstream: Tensor, options: ssim.Options) -> Tensor:
    """By an operator that a compiler can fuse with whatever reads the gradient."""
    if upstream.ndim:
        rank = options.spatial_rank
        upstream = upstream[(..., *(None,) * (rank + 2 - upstream.ndim))]
        upstream = upstream.movedim(1, -1) if options.channels_last else upstream
        upstream = upstream[(0,) * (upstream.ndim - gradient.ndim)]
    scaled = (gradient.to(upstream.dtype) * upstream).to(gradient.dtype)
    return torch.where(gradient == 0, gradient, scaled)  # Hidden pixels keep 0, even from infinity.


class Ssim(FusedOperator):
    """The outputs are the result; the L1 and SSIM terms, `with_terms`; and the error map."""

    name = "ssim_v2"
    tensor_schema = (
        "Tensor x, Tensor y, Tensor? pixel_weight, Tensor? adjusted, Tensor? mask, "
        "Tensor? range_tensor"
    )
    option_schema = f"{ssim_v1.OPTIONS}, int mask_mode, bool adjust_luminance, bool with_map"
    sources = _SOURCES
    constants = MASK, DATA_RANGE
    outputs = 4
    names = ssim.NAMES
    options_of = staticmethod(ssim.options_of)

    def plan(self, tensors: Tensors, options: Options) -> Plan:
        return ssim.Passes(library, tensors, options).value()

    def backward_kernel(self, tensors: Tensors, options: Options) -> Callable[..., None]:
        passes = ssim.Passes(library, tensors, options)
        return ssim_weights.adapted(passes.native.backward, passes, 1, 1 + _INPUTS)

    def formula(self, tensors: Tensors, options: Options) -> Tensors:
        return (ssim_formula.formula(tensors, _named(options)),)

    def restated(self, tensors: Tensors, options: Options) -> tuple[Tensors, Options] | None:
        named = _named(options)
        x, y, weight, adjusted, mask, ranges = tensors
        if not self.learns(tensors, MASK):
            x, y, adjusted = constants.with_range_in((x, y, adjusted), ranges)
            return (x, y, weight, adjusted, mask, ranges.detach()), options
        if named.mask_mode == ssim.MASK_MODES["hide"]:
            return None
        mask = images.with_channels(mask, x.ndim, named.spatial_rank, named.channels_last)
        (x, y, adjusted), data_range = constants.with_mask_in(
            (x, y, adjusted), mask, ranges, named.data_range
        )
        return (x, y, weight, adjusted, None, ranges), named._replace(data_range=data_range)

    def judges_units(self, tensors: Tensors, options: Options) -> bool:
        x, y, *_, ranges = tensors
        return constants.has_units_in_doubt(x, y, ranges, _named(options).data_range)

    def batched(self, size: int, batch: Tensors, options: Options) -> Tensors | None:
        named = _named(options)
        x, y, weight, adjusted, mask, ranges = batch
        layout = named.spatial_rank, named.channels_last
        merged = images.as_more_images(size, (x, y, adjusted), (weight, mask), ranges, *layout)
        is_mean = named.reduction == MEAN
        hides = mask is not None and named.mask_mode == ssim.MASK_MODES["hide"]
        # Such a mean pools its weights over the images, so it is not the mean of theirs.
        if merged is None or (is_mean and hides and len(merged[0]) > size):
            return None

        def by_sample(output: Tensor) -> Tensor:
            output = output.unflatten(0, (size, -1))
            if output.ndim > 3:  # a map
                return output.flatten(0, output.ndim - batch[0].ndim)
            return output.mean(1) if is_mean else output

        x, y, adjusted, weight, mask, ranges = merged
        tensors = x, y, weight, adjusted, mask, ranges
        outputs = self.dispatch(tensors, named._replace(reduction=IMAGE) if is_mean else named)
        return tuple(None if output is None else by_sample(output) for output in outputs)

    def direct_step(self, tensors: Tensors, options: Options, wanted: Wanted) -> Step:
        passes = ssim.Passes(library, tensors, options)
        if not (gain := _early_gain(passes, tensors, wanted)):
            return self.step(tensors, options, wanted, passes.value().run)
        plan = _with_gradients(passes, wanted, gain)
        rescale = partial(passes.native.rescale, 1 / gain)
        backward = partial(_scale_anew, plan, rescale)
        gpu = tensors[0].get_device() if tensors[0].is_cuda else None
        own = {"backward": backward, "rescale": rescale, "gpu": gpu, **_STORING}
        return self.step(tensors, options, wanted, plan.run, **own)

    def traced_step(self, tensors: Tensors, options: Options, wanted: Wanted) -> Step:
        """float16's gain depends on the size, which a graph must not, so that is computed late."""
        if not _can_be_scaled(_named(options), wanted) or _has_float16_gradient(tensors, wanted):
            return super().traced_step(tensors, options, wanted)
        run = partial(_WITH_GRADIENTS.below_autograd, (*options, wanted))
        return self.step(tensors, options, wanted, run, backward=_scale_by_operators, **_STORING)


class SsimWithGradients(Operator):
    """The result, the wanted gradients of its sum, and the other results."""

    name = "ssim_v2_with_gradients"
    tensor_schema = Ssim.tensor_schema
    option_schema = f"{Ssim.option_schema}, int[] wanted"
    sources = _SOURCES
    outputs = _SOURCES + Ssim.outputs
    results = 1 + _SOURCES

    def plan(self, tensors: Tensors, options: Options) -> Plan:
        return _with_gradients(ssim.Passes(library, tensors, options[:-1]), options[-1])

    def formula(self, tensors: Tensors, options: Options) -> Tensors:
        (result,) = SSIM.formula(tensors, options[:-1])
        return result, *SSIM.gradient.formula((torch.ones_like(result), *tensors), options)


def scale_for(op: str, scale: Tensor, x: Tensor, y: object) -> tuple[Tensor | None, float]:
    """A tensor in the shape and dtype of the loss, and 1; or else no tensor, and the number."""
    factor, number = library.scalar(op, "scale", scale, x)
    if factor is None:
        return None, number
    return factor.to(library.arithmetic_dtype(x, y)).reshape(()), 1.0


class LossAndGrad(Operator):
    """The loss, the scaled gradients of x and of the adjusted image, and the other results: none
    of them with any history."""

    name = "l1_ssim_loss_and_grad_v2"
    tensor_schema = f"{Ssim.tensor_schema}, Tensor? scale_tensor"
    option_schema = f"{Ssim.option_schema}, float scale"
    sources = results = 0
    outputs = 2 + Ssim.outputs
    names = ssim.LOSS_AND_GRAD_NAMES
    options_of = staticmethod(ssim.loss_and_grad_options)

    def plan(self, tensors: Tensors, options: Options) -> Plan:
        return ssim.loss_and_grad(library, tensors, options)

    def formula(self, tensors: Tensors, options: Options) -> Tensors:
        return ()


SSIM = register(Ssim())
LOSS_AND_GRAD = register(LossAndGrad())
_WITH_GRADIENTS = register(SsimWithGradients())
ssim_v1.register_aliases(SSIM, SSIM.gradient, _WITH_GRADIENTS, LOSS_AND_GRAD)
