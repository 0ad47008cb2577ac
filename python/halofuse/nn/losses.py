"""The SSIM family as losses, which are 0 for equal images."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

import halofuse
from halofuse._base.arguments import numbers_of, rename_error
from halofuse._plans.ssim import SsimKeywords, with_defaults

if TYPE_CHECKING:
    from typing_extensions import Unpack


_OF_THE_LOSS = ("return_map", "pixel_weight", "adjust_luminance")


def _given(**options: Any) -> dict[str, Any]:
    return {
        key: value for key, value in options.items() if value is not None and value is not False
    }


class _Loss(torch.nn.Module):
    """Options that are tensors become buffers, to move with the module, but are not saved. A
    `pixel_weight` that is a parameter stays one."""

    def __init__(self, ssim_options: SsimKeywords, **own: object) -> None:
        super().__init__()
        name = type(self).__name__
        with_defaults(name, ssim_options)
        self.options: dict[str, Any] = {**own, **ssim_options}
        if isinstance(window := self.options.get("window"), Tensor):
            self.options["window"] = numbers_of(name, "window", window)
        if isinstance(self.options.get("pixel_weight"), torch.nn.Parameter):
            self.pixel_weight = self.options.pop("pixel_weight")
        for key in [key for key, value in self.options.items() if isinstance(value, Tensor)]:
            self.register_buffer(key, self.options.pop(key).detach(), persistent=False)

    def _apply(self, *arguments: Any, **keywords: Any) -> Any:
        """`half()` is for weights and activations: a range of 65535 would become infinite."""
        before = dict(self.named_buffers(recurse=False, remove_duplicate=False))
        super()._apply(*arguments, **keywords)
        for name, option in before.items():
            cast = getattr(self, name)
            if cast.dtype is not option.dtype and cast.itemsize < 4:
                setattr(self, name, option.to(cast.device))
        return self

    def _options_with(self, **of_call: Any) -> dict[str, Any]:
        learned = _given(pixel_weight=self._parameters.get("pixel_weight"))
        return {**self.options, **self._buffers, **learned, **_given(**of_call)}

    def extra_repr(self) -> str:
        return ", ".join(f"{key}={value!r}" for key, value in self.options.items())


class SSIMLoss(_Loss):
    """`1 - halofuse.ssim(x, y, **ssim_options)`. The other arguments are as for `l1_ssim_loss`."""

    def __init__(
        self,
        *,
        return_map: bool = False,
        pixel_weight: Tensor | None = None,
        adjust_luminance: bool = False,
        **ssim_options: Unpack[SsimKeywords],
    ) -> None:
        extras = _given(
            return_map=return_map, pixel_weight=pixel_weight, adjust_luminance=adjust_luminance
        )
        super().__init__(ssim_options, **extras)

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
        options = self._options_with(
            mask=mask, pixel_weight=pixel_weight, adjusted=adjusted, data_range=data_range
        )
        if adjusted is not None and not options.get("adjust_luminance"):
            raise ValueError(
                "SSIMLoss: adjusted needs adjust_luminance=True, as there is no L1 term to use it"
            )
        try:
            if options.get("reduction") == "none" and not any(
                key in options for key in _OF_THE_LOSS
            ):
                return 1 - halofuse.ssim(x, y, **options)
            # The kernel's own 1 - ssim is precise near 0, and its gradient needs no scaling.
            return halofuse.l1_ssim_loss(x, y, ssim_weight=1.0, **options)
        except (TypeError, ValueError) as error:
            rename_error(error, type(self).__name__)
            raise


class L1SSIMLoss(_Loss):
    """`halofuse.l1_ssim_loss` with these options. Those of a call take their place."""

    def __init__(
        self,
        ssim_weight: float = 0.2,
        *,
        return_terms: bool = False,
        return_map: bool = False,
        pixel_weight: Tensor | None = None,
        adjust_luminance: bool = False,
        **ssim_options: Unpack[SsimKeywords],
    ) -> None:
        extras = _given(
            return_map=return_map, pixel_weight=pixel_weight, adjust_luminance=adjust_luminance
        )
        super().__init__(ssim_options, ssim_weight=ssim_weight, return_terms=return_terms, **extras)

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
        options = self._options_with(
            mask=mask, pixel_weight=pixel_weight, adjusted=adjusted, data_range=data_range
        )
        try:
            return halofuse.l1_ssim_loss(x, y, **options)
        except (TypeError, ValueError) as error:
            rename_error(error, type(self).__name__)
            raise


class MSSSIMLoss(_Loss):
    """`1 - halofuse.ms_ssim(x, y, weights=weights, **ssim_options)`."""

    def __init__(
        self, weights: Sequence[float] | None = None, **ssim_options: Unpack[SsimKeywords]
    ) -> None:
        listed = None if weights is None else numbers_of("MSSSIMLoss", "weights", weights)
        super().__init__(ssim_options, weights=listed)

    def forward(
        self,
        x: Tensor,
        y: Tensor,
        mask: Tensor | None = None,
        *,
        data_range: float | Tensor | None = None,
    ) -> Tensor:
        options = self._options_with(mask=mask, data_range=data_range)
        try:
            return 1 - halofuse.ms_ssim(x, y, **options)
        except (TypeError, ValueError) as error:
            rename_error(error, type(self).__name__)
            raise
