"""SSIM's map with its derivatives by G*x, G*x² and G*(xy), for fused-ssim's raw kernels."""

from __future__ import annotations

from functools import partial
from typing import Any

from torch import Tensor

from halofuse._base import core
from halofuse._base.windows import filtered_by, taps_of
from halofuse._plans import ssim
from halofuse._plans.plan import Plan
from halofuse._torch import ssim_v1
from halofuse._torch import tensors as library
from halofuse._torch.filter import with_taps
from halofuse._torch.operator import Operator, Options, Tensors
from halofuse._torch.registration import register


def _from_moments(native: core.SsimPlan, options: ssim.Options, *tensors: Tensor) -> None:
    """Where the core has no one pass for it."""
    x, y, result, derivatives = (tensor.detach() for tensor in tensors)
    native.forward(x, y, None, None, None, None, result)
    x, y = x.to(result.dtype), y.to(result.dtype)
    windows = [taps_of(options.window or 0, options.sigma)] * options.spatial_rank
    mu1, mu2, xx, xy, yy = (
        filtered_by(with_taps, field, windows, "zeros") for field in (x, y, x * x, x * y, y * y)
    )
    moments = mu1, mu2, xx, xy, (mu2_sq := mu2 * mu2), yy - mu2_sq
    by_mu1, by_xx, by_xy = derivatives
    ones, gradients = x.new_ones(()).expand_as(x), (by_mu1, None, by_xx, by_xy, None, None)
    core.ssim_from_moments_backward(moments, options.k1**2, options.k2**2, ones, gradients)


class WithDerivatives(Operator):
    """For floating-point images with a range of 1, zero padding and a Gaussian window. The second
    output stacks the three derivatives. Neither has any history."""

    name = "ssim_with_derivatives"
    tensor_schema = "Tensor x, Tensor y"
    option_schema = ssim_v1.OPTIONS
    sources = results = 0
    outputs = 2
    names = ("img1", "img2")

    def options_of(self, op: str, tensors: Tensors, given: Any) -> Options:
        options = ssim.options_of(op, (*tensors, None, None, None, None), given)
        return options[: -len(ssim.Options._field_defaults)]

    def plan(self, tensors: Tensors, options: Options) -> Plan:
        x, passes = tensors[0], ssim.Passes(library, tensors, options)
        native = passes.native
        is_one_pass = native.has_derivatives(library.backend_of(x) or core.Device.cpu)
        return Plan(
            native.with_derivatives
            if is_one_pass
            else partial(_from_moments, native, passes.options),
            *passes.results(),
            library.allocator(x, native.result.dtype, (3, *x.shape)),
        )

    def formula(self, tensors: Tensors, options: Options) -> Tensors:
        return ()


WITH_DERIVATIVES = register(WithDerivatives())
