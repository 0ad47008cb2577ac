"""The SSIM operators' first schemas, which saved programs hold. Each calls its successor."""

from __future__ import annotations

from typing import Any

from halofuse._plans import ssim
from halofuse._torch.operator import Operator, Tensors
from halofuse._torch.registration import register_alias

_TENSORS = "Tensor x, Tensor y, Tensor? mask, Tensor? range_tensor"
OPTIONS = (
    "float? data_range, int padding, int? window, float[] taps, float? sigma, float k1, "
    "float k2, int reduction, bool channels_last, int spatial_rank, float? ssim_weight, "
    "float[]? weights, bool pads_odd_sides, bool with_terms"
)


def _tensors(x: Any, y: Any, *others: Any) -> Tensors:
    return x, y, None, None, *others


def register_aliases(value: Operator, gradient: Operator, both: Operator, loss: Operator) -> None:
    def ssim_v1(*given: Any) -> Tensors:
        return value.dispatch(_tensors(*given[:4]), ssim.Options(*given[4:]))[:3]

    def backward(upstream: Any, *given: Any) -> Tensors:
        options = *ssim.Options(*given[4:-1]), (*given[-1], 0, 0)
        return gradient.dispatch((upstream, *_tensors(*given[:4])), options)[:2]

    def with_gradients(*given: Any) -> Tensors:
        options = *ssim.Options(*given[4:-1]), (*given[-1], 0, 0)
        outputs = both.dispatch(_tensors(*given[:4]), options)
        return *outputs[:3], *outputs[5:7]

    def loss_and_grad(*given: Any) -> Tensors:
        outputs = loss.dispatch(_tensors(*given[:5]), (*ssim.Options(*given[5:-1]), given[-1]))
        return *outputs[:2], *outputs[3:5]

    wanted = f"{_TENSORS}, {OPTIONS}, int[] wanted"
    register_alias("ssim", f"{_TENSORS}, {OPTIONS}", 3, ssim_v1)
    register_alias("ssim_backward", f"Tensor upstream, {wanted}", 2, backward)
    register_alias("ssim_with_gradients", wanted, 5, with_gradients)
    scaled = f"{_TENSORS}, Tensor? scale_tensor, {OPTIONS}, float scale"
    register_alias("l1_ssim_loss_and_grad", scaled, 4, loss_and_grad)
