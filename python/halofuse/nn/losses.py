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


class _Loss(torch.nn.Module):
    """Options that are tensors become buffers, to move with the module, but are not saved."""

    def __init__(self, ssim_options: SsimKeywords, **own: object) -> None:
        super().__init__()
        name = type(self).__name__
        with_defaults(name, ssim_options)
        self.options: dict[str, Any] = {**own, **ssim_options}
        if isinstance(window := self.options.get("window"), Tensor):
            self.options["window"] = numbers_of(name, "window", window)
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

    def _options_with(self, mask: Tensor | None) -> dict[str, Any]:
        return {**self.options, **self._buffers, **({} if mask is None else {"mask": mask})}

    def extra_repr(self) -> str:
        return ", ".join(f"{key}={value!r}" for key, value in self.options.items())


class SSIMLoss(_Loss):
    """`1 - halofuse.ssim(x, y, **ssim_options)`."""

    def __init__(self, **ssim_options: Unpack[SsimKeywords]) -> None:
        super().__init__(ssim_options)

    def forward(self, x: Tensor, y: Tensor, mask: Tensor | None = None) -> Tensor:
        options = self._options_with(mask)
        try:
            if options.get("reduction") == "none":
                return 1 - halofuse.ssim(x, y, **options)
            # The kernel's own 1 - ssim is precise near 0, and its gradient needs no scaling.
            loss: Tensor = halofuse.l1_ssim_loss(x, y, ssim_weight=1.0, **options)
        except (TypeError, ValueError) as error:
            rename_error(error, type(self).__name__)
            raise
        return loss


class L1SSIMLoss(_Loss):
    """`halofuse.l1_ssim_loss` with these options."""

    def __init__(
        self,
        ssim_weight: float = 0.2,
        *,
        return_terms: bool = False,
        **ssim_options: Unpack[SsimKeywords],
    ) -> None:
        super().__init__(ssim_options, ssim_weight=ssim_weight, return_terms=return_terms)

    def forward(
        self, x: Tensor, y: Tensor, mask: Tensor | None = None
    ) -> Tensor | tuple[Tensor, Tensor, Tensor]:
        try:
            loss: Tensor = halofuse.l1_ssim_loss(x, y, **self._options_with(mask))
        except (TypeError, ValueError) as error:
            rename_error(error, type(self).__name__)
            raise
        return loss


class MSSSIMLoss(_Loss):
    """`1 - halofuse.ms_ssim(x, y, weights=weights, **ssim_options)`."""

    def __init__(
        self, weights: Sequence[float] | None = None, **ssim_options: Unpack[SsimKeywords]
    ) -> None:
        listed = None if weights is None else numbers_of("MSSSIMLoss", "weights", weights)
        super().__init__(ssim_options, weights=listed)

    def forward(self, x: Tensor, y: Tensor, mask: Tensor | None = None) -> Tensor:
        try:
            return 1 - halofuse.ms_ssim(x, y, **self._options_with(mask))
        except (TypeError, ValueError) as error:
            rename_error(error, type(self).__name__)
            raise
