"""The SSIM family and local correlation as losses, which fall as images come to match."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from torch import Tensor

import halofuse
from halofuse._api import lncc
from halofuse._api.loss import PixelLoss
from halofuse._api.ssim import DEFAULTS, Clamp, MaskMode, Reduction, family
from halofuse._base.arguments import Padding
from halofuse._base.operators import COLOURS, MS_SSIM_WEIGHTS
from halofuse._base.windows import Sigma, Window
from halofuse.nn.loss_options import Loss

_OF_THE_LOSS = {"return_map": False, "pixel_weight": None, "adjust_luminance": False}


class SSIMLoss(Loss):
    """`1 - halofuse.ssim` with these options. Those that it lacks are as for `l1_ssim_loss`.

    Example:
        >>> loss, x = halofuse.nn.SSIMLoss(window=7), torch.rand(3, 64, 64)
        >>> loss(x, x).item()
        0.0
    """

    _defaults: ClassVar[Mapping[str, object]] = {**DEFAULTS, **_OF_THE_LOSS}

    def __init__(
        self,
        *,
        return_map: bool = False,
        pixel_weight: Tensor | None = None,
        adjust_luminance: bool = False,
        data_range: float | Tensor | None = None,
        padding: Padding = "valid",
        window: Window = 11,
        sigma: Sigma = 1.5,
        k1: float = 0.01,
        k2: float = 0.03,
        mask: Tensor | None = None,
        mask_mode: MaskMode = "hide",
        clamp: Clamp = False,
        reduction: Reduction = "mean",
        channel_axis: int | None = None,
        spatial_dims: int = 2,
    ) -> None:
        super().__init__(
            return_map=return_map,
            pixel_weight=pixel_weight,
            adjust_luminance=adjust_luminance,
            data_range=data_range,
            padding=padding,
            window=window,
            sigma=sigma,
            k1=k1,
            k2=k2,
            mask=mask,
            mask_mode=mask_mode,
            clamp=clamp,
            reduction=reduction,
            channel_axis=channel_axis,
            spatial_dims=spatial_dims,
        )

    def forward(
        self,
        x: Tensor,
        y: Tensor,
        mask: Tensor | None = None,
        *,
        pixel_weight: Tensor | None = None,
        adjusted: Tensor | None = None,
        data_range: float | Tensor | None = None,
    ) -> Any:
        if adjusted is not None and not self.options.get("adjust_luminance"):
            raise ValueError(
                "SSIMLoss: adjusted needs adjust_luminance=True, as there is no L1 term to use it"
            )
        return self._run(
            x, y, mask=mask, pixel_weight=pixel_weight, adjusted=adjusted, data_range=data_range
        )

    def _loss(self, x: Any, y: Any, options: dict[str, Any]) -> Any:
        if options.get("reduction") == "none" and not any(key in options for key in _OF_THE_LOSS):
            return 1 - halofuse.ssim(x, y, **options)
        # The kernel's own 1 - ssim is precise near 0, and its gradient needs no scaling.
        return halofuse.l1_ssim_loss(x, y, ssim_weight=1.0, **options)


class L1SSIMLoss(Loss):
    """`halofuse.l1_ssim_loss` with these options. Those of a call take their place.

    Example:
        >>> loss = halofuse.nn.L1SSIMLoss(padding="zeros", clamp=True)
        >>> render, target = torch.rand(3, 64, 64, requires_grad=True), torch.rand(3, 64, 64)
        >>> loss(render, target).backward()
        >>> loss.ssim_weight = 0.8
        >>> loss
        L1SSIMLoss(padding='zeros', clamp=True, ssim_weight=0.8)
    """

    _defaults: ClassVar[Mapping[str, object]] = {
        **DEFAULTS,
        "ssim_weight": 0.2,
        "return_terms": False,
        **_OF_THE_LOSS,
        **dict.fromkeys(COLOURS),
        "pixel_loss": "l1",
        "pixel_eps": 1e-3,
        "multiscale": False,
    }

    def __init__(
        self,
        ssim_weight: float = 0.2,
        *,
        return_terms: bool = False,
        return_map: bool = False,
        pixel_weight: Tensor | None = None,
        adjust_luminance: bool = False,
        background: float | Sequence[float] | Tensor | None = None,
        color_matrix: Sequence[Sequence[float]] | Tensor | None = None,
        color_offset: Sequence[float] | Tensor | None = None,
        pixel_loss: PixelLoss = "l1",
        pixel_eps: float = 1e-3,
        multiscale: bool | Sequence[float] = False,
        data_range: float | Tensor | None = None,
        padding: Padding = "valid",
        window: Window = 11,
        sigma: Sigma = 1.5,
        k1: float = 0.01,
        k2: float = 0.03,
        mask: Tensor | None = None,
        mask_mode: MaskMode = "hide",
        clamp: Clamp = False,
        reduction: Reduction = "mean",
        channel_axis: int | None = None,
        spatial_dims: int = 2,
    ) -> None:
        super().__init__(
            ssim_weight=ssim_weight,
            return_terms=return_terms,
            return_map=return_map,
            pixel_weight=pixel_weight,
            adjust_luminance=adjust_luminance,
            background=background,
            color_matrix=color_matrix,
            color_offset=color_offset,
            pixel_loss=pixel_loss,
            pixel_eps=pixel_eps,
            multiscale=multiscale,
            data_range=data_range,
            padding=padding,
            window=window,
            sigma=sigma,
            k1=k1,
            k2=k2,
            mask=mask,
            mask_mode=mask_mode,
            clamp=clamp,
            reduction=reduction,
            channel_axis=channel_axis,
            spatial_dims=spatial_dims,
        )

    def forward(
        self,
        x: Tensor,
        y: Tensor,
        mask: Tensor | None = None,
        *,
        pixel_weight: Tensor | None = None,
        adjusted: Tensor | None = None,
        data_range: float | Tensor | None = None,
        alpha: Tensor | None = None,
        target_alpha: Tensor | None = None,
        background: float | Sequence[float] | Tensor | None = None,
        color_matrix: Sequence[Sequence[float]] | Tensor | None = None,
        color_offset: Sequence[float] | Tensor | None = None,
    ) -> Any:
        return self._run(
            x,
            y,
            mask=mask,
            pixel_weight=pixel_weight,
            adjusted=adjusted,
            data_range=data_range,
            alpha=alpha,
            target_alpha=target_alpha,
            background=background,
            color_matrix=color_matrix,
            color_offset=color_offset,
        )

    def _loss(self, x: Any, y: Any, options: dict[str, Any]) -> Any:
        return halofuse.l1_ssim_loss(x, y, **options)


class MSSSIMLoss(Loss):
    """`1 - halofuse.ms_ssim` with these options, and no dead channel.

    A channel with terms at or below 0 has an MS-SSIM of 0 and no gradient. Here it scores the sum
    of those terms instead, so the loss exceeds 1 there and its gradient raises them. A module
    that release 0.1 pickled keeps the score of 0.

    Example:
        >>> loss, x = halofuse.nn.MSSSIMLoss(), torch.rand(3, 192, 192)
        >>> bool(loss(x, 0.9 * x) < 1 < loss(x, 1 - x))
        True
    """

    _defaults: ClassVar[Mapping[str, object]] = {**DEFAULTS, "weights": None, "halve": None}

    def __init__(
        self,
        weights: Sequence[float] | None = None,
        *,
        halve: Sequence[bool] | None = None,
        data_range: float | Tensor | None = None,
        padding: Padding = "valid",
        window: Window = 11,
        sigma: Sigma = 1.5,
        k1: float = 0.01,
        k2: float = 0.03,
        mask: Tensor | None = None,
        mask_mode: MaskMode = "hide",
        clamp: Clamp = False,
        reduction: Reduction = "mean",
        channel_axis: int | None = None,
        spatial_dims: int = 2,
    ) -> None:
        super().__init__(
            weights=weights,
            halve=halve,
            data_range=data_range,
            padding=padding,
            window=window,
            sigma=sigma,
            k1=k1,
            k2=k2,
            mask=mask,
            mask_mode=mask_mode,
            clamp=clamp,
            reduction=reduction,
            channel_axis=channel_axis,
            spatial_dims=spatial_dims,
        )

    def forward(
        self,
        x: Tensor,
        y: Tensor,
        mask: Tensor | None = None,
        *,
        data_range: float | Tensor | None = None,
    ) -> Tensor:
        loss: Tensor = self._run(x, y, mask=mask, data_range=data_range)
        return loss

    def _loss(self, x: Any, y: Any, options: dict[str, Any]) -> Any:
        if self._is_from_0_1:
            return 1 - halofuse.ms_ssim(x, y, **options)
        if options.get("weights") is None:
            options["weights"] = MS_SSIM_WEIGHTS
        return family(x).call("ms_ssim_loss", x=x, y=y, ssim_weight=1.0, **options)[0]


class LNCCLoss(Loss):
    """`1 - halofuse.lncc` with these options. Those of a call take their place.

    Example:
        >>> loss, fixed = halofuse.nn.LNCCLoss(spatial_dims=3), torch.rand(1, 1, 12, 24, 24)
        >>> bool(loss(40 * fixed, fixed) < 0.001 < loss(fixed.roll(1, -1), fixed))
        True
    """

    _defaults: ClassVar[Mapping[str, object]] = lncc.DEFAULTS

    def __init__(
        self,
        *,
        window: Window = 9,
        sigma: Sigma = None,
        eps: float | None = None,
        squared: bool = True,
        padding: Padding = "zeros",
        mask: Tensor | None = None,
        mask_mode: MaskMode = "hide",
        pixel_weight: Tensor | None = None,
        reduction: Reduction = "mean",
        channel_axis: int | None = None,
        spatial_dims: int = 2,
    ) -> None:
        super().__init__(
            window=window,
            sigma=sigma,
            eps=eps,
            squared=squared,
            padding=padding,
            mask=mask,
            mask_mode=mask_mode,
            pixel_weight=pixel_weight,
            reduction=reduction,
            channel_axis=channel_axis,
            spatial_dims=spatial_dims,
        )

    def forward(
        self,
        x: Tensor,
        y: Tensor,
        mask: Tensor | None = None,
        *,
        pixel_weight: Tensor | None = None,
    ) -> Tensor:
        loss: Tensor = self._run(x, y, mask=mask, pixel_weight=pixel_weight)
        return loss

    def _loss(self, x: Any, y: Any, options: dict[str, Any]) -> Any:
        return lncc.correlation("lncc_loss", x, y, is_loss=True, **options)
