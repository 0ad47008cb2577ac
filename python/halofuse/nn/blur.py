"""Gaussian blur as a module."""

from __future__ import annotations

from typing import Any

import torch

from halofuse import _migrations
from halofuse._api.filter import gaussian_blur
from halofuse._base.arguments import Padding, rename_error

torch.fx.wrap("gaussian_blur")  # A symbolic trace records the call, and does not enter it.


class GaussianBlur(torch.nn.Module):
    """`halofuse.gaussian_blur` with fixed options. It has no state, and takes any channels.

    Example:
        >>> halofuse.nn.GaussianBlur(2.0, 9, padding="valid")(torch.rand(3, 64, 64)).shape
        torch.Size([3, 56, 56])
    """

    def __init__(
        self,
        sigma: float | tuple[float, ...] = 1.5,
        window: int | tuple[int | None, ...] | None = None,
        *,
        padding: Padding = "reflect",
        channel_axis: int | None = None,
        spatial_dims: int = 2,
    ) -> None:
        super().__init__()
        self.sigma, self.window = sigma, window
        self.padding: Padding = padding
        self.channel_axis, self.spatial_dims = channel_axis, spatial_dims
        self._pickle_version = 2

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(_migrations.pickled_blur(state))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        try:
            return gaussian_blur(
                x,
                self.sigma,
                self.window,
                padding=self.padding,
                channel_axis=self.channel_axis,
                spatial_dims=self.spatial_dims,
            )
        except (TypeError, ValueError) as error:
            rename_error(error, type(self).__name__)
            raise

    def extra_repr(self) -> str:
        names = ("sigma", "window", "padding", "channel_axis", "spatial_dims")
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)
