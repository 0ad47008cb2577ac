"""SSIM's map with its derivatives by G*x, G*x² and G*(xy), for fused-ssim's raw kernels."""

from __future__ import annotations

from functools import partial
from typing import Any

from torch import Tensor

from halofuse._base import core, operators
from halofuse._base.plan import Plan
from halofuse._base.windows import filtered_by, taps_of
from halofuse._torch import tensors as library
from halofuse._torch.declared import Declared
from halofuse._torch.filter import with_taps
from halofuse._torch.moments import MOMENTS
from halofuse._torch.operator import Options, Tensors
from halofuse._torch.registration import register


def _from_moments(prepared: core.Prepared, options: Any, *tensors: Tensor) -> None:
    """Where the core has no one pass for it."""
    x, y, result, derivatives = (tensor.detach() for tensor in tensors)
    prepared.run(x, y, result, None)
    x, y = x.to(result.dtype), y.to(result.dtype)
    windows = [taps_of(options.window or 0, options.sigma)] * options.spatial_dims
    mu1, mu2, xx, xy, yy = (
        filtered_by(with_taps, field, windows, "zeros") for field in (x, y, x * x, x * y, y * y)
    )
    inputs = x.new_ones(()).expand_as(x), mu1, mu2, xx, xy, (mu2_sq := mu2 * mu2), yy - mu2_sq
    by_mu1, by_xx, by_xy = derivatives
    backward = MOMENTS.gradient.prepared(inputs, (options.k1**2, options.k2**2, (1, 0, 1, 1)))
    backward.run(*inputs, by_mu1, None, by_xx, by_xy, None, None)


class WithDerivatives(Declared):
    """For floating-point images with a range of 1, zero padding and a Gaussian window. The second
    output stacks the three derivatives. Neither has any history."""

    def check(self, op: str, tensors: Tensors, given: Any) -> None:
        library.check(op, ("img1", "img2"), tensors)

    def plan(self, tensors: Tensors, options: Options) -> Plan:
        x, prepared = tensors[0], self.prepared(tensors, options)
        result: Any
        result, derivatives = prepared.outputs
        if derivatives:
            return self.plan_of(prepared, tensors)
        return Plan(
            partial(_from_moments, prepared, self.signature.named(options)),
            library.allocator(result, x),
            library.allocator_in_order(x, library.DTYPES[result.dtype], (3, *x.shape)),
        )


WITH_DERIVATIVES = register(WithDerivatives(operators.SSIM_WITH_DERIVATIVES))
