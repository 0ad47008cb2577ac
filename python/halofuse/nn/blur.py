"""Gaussian blur as a module."""

from __future__ import annotations

import torch

from halofuse._api.filter import gaussian_blur
from halofuse._base.arguments import Padding, rename_error

torch.fx.wrap("gaussian_blur")  # A symbolic trace records the call, and does not enter it.


class GaussianBlur(torch.nn.Module):
    """`halofuse.gaussian_blur` with fixed options. It has no state, and takes any channels."""

    def __init__(
        self,
        sigma: float | tuple[float, float] = 1.5,
        window: int | tuple[int | None, int | None] | None = None,
        *,
        padding: Padding = "reflect",
        channel_axis: int | None = None,
    ) -> None:
        super().__init__()
        self.sigma, self.window = sigma, window
        self.padding: Padding = padding
        self.channel_axis = channel_axis

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        try:
            return gaussian_blur(
                x, self.sigma, self.window, padding=self.padding, channel_axis=self.channel_axis
            )
        except (TypeError, ValueError) as error:
            rename_error(error, type(self).__name__)
            raise

    def extra_repr(self) -> str:
        names = ("sigma", "window", "padding", "channel_axis")
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)
