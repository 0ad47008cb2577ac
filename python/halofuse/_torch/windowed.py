"""What the formulas of SSIM and of local correlation share: means over windows, and the way from
the caller's tensors and back.

They work in float64, since operators that filter whole images cannot centre each window. Metal has
no such type, so its tensors visit the CPU.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import torch
from torch import Tensor

from halofuse._base.operators import CHANNEL, MASK_MODES, NONE
from halofuse._base.windows import filtered_by, taps_by_axis
from halofuse._torch import images
from halofuse._torch.filter import with_taps
from halofuse._torch.tensors import arithmetic_dtype

Options: TypeAlias = Any
"""Those of the operator's declaration in src/ops/similarity/, as attributes."""
Named: TypeAlias = Mapping[str, Any]


class Windows:
    """Over (N, C, ...) images whose pixels have these weights."""

    def __init__(self, weights: Tensor, options: Options) -> None:
        self.taps = taps_by_axis(options)
        self._weights, self._padding = weights, options.padding
        self.padded_weights = self.padded(weights, 1.0)
        self._coverage = self._filtered(self.padded_weights).clamp(min=1e-30)

    def _filtered(self, image: Tensor) -> Tensor:
        result: Tensor = filtered_by(with_taps, image, self.taps, "valid")
        return result

    def padded(self, image: Tensor, fill: float = 0.0) -> Tensor:
        for axis, taps in enumerate(self.taps, start=2):
            image = images.padded(image, axis, len(taps) // 2, self._padding, fill)
        return image

    def centred(self, field: Tensor) -> tuple[Tensor, Tensor]:
        """Padded, and less the shift that follows it. Without its plane's mean, a variance does not
        drown in the rounding of a large offset."""
        shift = images.weighted_mean(field.detach().nan_to_num(0, 0, 0), self._weights, CHANNEL)
        shift = shift[(..., *(None,) * len(self.taps))]
        return self.padded(field) - shift, shift

    def mean_of(self, padded: Tensor) -> Tensor:
        return self._filtered(self.padded_weights * padded) / self._coverage

    def at_centres(self, field: Tensor) -> Tensor:
        """Of a field with the images' shape."""
        for axis in range(2, field.ndim):
            length = self._coverage.shape[axis]
            field = field.narrow(axis, (field.shape[axis] - length) // 2, length)
        return field

    def reduced(self, terms: Tensor, pixel_weight: Tensor | None, reduction: int) -> Tensor:
        """Of a term for each window."""
        if pixel_weight is not None:
            terms = self.at_centres(torch.where(self._weights == 0, 0, pixel_weight)) * terms
        return reduced(terms, self.at_centres(self._weights), reduction)


def reduced(values: Tensor, weights: Tensor, reduction: int) -> Tensor:
    if reduction == NONE:
        return torch.where(weights == 0, 0, values)
    return images.weighted_mean(values, weights, reduction)


class Masking:
    """A call's mask and `pixel_weight`, and the weight that windows give each pixel: all as
    (N, C, ...), in float64."""

    def __init__(self, tensors: Named, options: Options) -> None:
        x, self._layout = tensors["x"], (options.spatial_dims, options.channels_last)
        self.mask, self.pixel_weight = (
            None if t is None else images.as_weights(t.double(), x.ndim, *self._layout)
            for t in (tensors["mask"], tensors["pixel_weight"])
        )
        self._mode = None if self.mask is None else options.mask_mode
        weights = x.new_ones((), dtype=torch.float64)
        if self.mask is not None and self.has_mode("hide"):
            weights = images.floored(self.mask)
        self.weights = weights.expand_as(images.as_batch(x, *self._layout))

    def has_mode(self, mode: str) -> bool:
        return bool(self._mode == MASK_MODES[mode])

    def applied(self, x: Tensor, y: Tensor, multiplies: bool = True) -> tuple[Tensor, Tensor]:
        """From images as they lie."""
        x, y = images.as_batch(x, *self._layout), images.as_batch(y, *self._layout)
        if self.has_mode("hide"):
            return torch.where(self.weights == 0, 0, x), torch.where(self.weights == 0, 0, y)
        if self.mask is None or not multiplies:
            return x, y
        return self.mask * x, y if self.has_mode("render") else self.mask * y


def for_caller(
    in_float64: Callable[[Named, Options], Tensor], tensors: Named, options: Options
) -> Tensor:
    """A formula's result, with the kernels' dtype, device and axes."""
    x, y = tensors["x"], tensors["y"]
    if x.is_mps:
        tensors = {name: None if t is None else t.cpu() for name, t in tensors.items()}
    result = in_float64(tensors, options)
    if options.reduction == NONE:
        result = result[(0,) * (result.ndim - x.ndim)]
        result = result.movedim(-1 - options.spatial_dims, -1) if options.channels_last else result
    return result.to(arithmetic_dtype(x, y)).to(x.device)
