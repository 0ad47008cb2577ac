"""SSIM and the L1 + SSIM loss, of images or volumes that are sharded across ranks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

import halofuse
from halofuse._api.loss import PixelLoss
from halofuse._api.ssim import Clamp, MaskMode, Reduction
from halofuse._base.arguments import Padding
from halofuse._base.windows import Sigma, Window
from halofuse.distributed._call import evaluate, refusing_on_all_ranks
from halofuse.distributed._dtensor import DTensor
from halofuse.distributed._halo import Formula, Part


def _terms_under(**fixed: Any) -> Formula:
    """The loss, L1 and 1 − SSIM, which are all 0 where x equals y."""

    def terms(**options: Any) -> Sequence[Tensor]:
        loss, l1, similarity = halofuse.l1_ssim_loss(**{**options, **fixed, "return_terms": True})
        return loss, l1, 1 - similarity

    return Formula(terms, 3)


def _similarity(part: Part) -> Sequence[Tensor]:
    if part.operands.reduction == "none":
        return part.maps(Formula(lambda **options: [halofuse.ssim(**options)], 1))
    return [1 - part.means(_terms_under(ssim_weight=1.0))[0]]


def _loss(part: Part) -> Sequence[Tensor]:
    """And its terms, if they were asked for."""
    ssim_weight, with_terms = float(part.options["ssim_weight"]), part.options["return_terms"]
    if part.operands.reduction == "none":
        if with_terms:
            return part.maps(Formula(halofuse.l1_ssim_loss, 3))
        return part.maps(Formula(lambda **options: [halofuse.l1_ssim_loss(**options)], 1))

    # Valid windows and L1 are averaged over different pixels, so each then takes its own pass.
    apart = any(part.margins)
    loss, l1, dissimilarity = part.means(_terms_under(ssim_weight=1.0 if apart else ssim_weight))
    if apart and (with_terms or ssim_weight < 1):
        # The smallest window that the tuned kernels serve; its SSIM has no weight.
        window = 7 if len(part.margins) == 2 else (1, 1, 1)
        alone = _terms_under(ssim_weight=0.0, padding="zeros", window=window, sigma=1.5)
        l1 = part.means(alone, has_windows=False)[0]
        loss = (1 - ssim_weight) * l1 + ssim_weight * loss
    return [loss, l1.detach(), 1 - dissimilarity] if with_terms else [loss]


@refusing_on_all_ranks
def ssim(
    x: DTensor,
    y: DTensor,
    *,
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
) -> DTensor:
    """`halofuse.ssim` of sharded images. Every rank of their mesh must call it.

    Args:
        x: Sharded on any of its batch, channels and height, evenly or not; with
            `spatial_dims=3`, on its depth too.
        y: Sharded as x is.
        mask: Along each axis, sharded as x is or whole; a plain tensor counts as replicated. The
            other arguments are those of `halofuse.ssim`, the same on every rank.

    Returns:
        A replicated result, or for `reduction="none"` a map with the placements of x.

    Example:
        >>> from torch.distributed.tensor import Shard, distribute_tensor
        >>> ranks = torch.distributed.get_world_size()  # in a process group
        >>> mesh = torch.distributed.device_mesh.init_device_mesh("cpu", (ranks,))
        >>> x = distribute_tensor(torch.rand(3, 64, 64), mesh, [Shard(1)])
        >>> halofuse.distributed.ssim(x, x).to_local().item()
        1.0
    """
    options = {
        "data_range": data_range,
        "padding": padding,
        "window": window,
        "sigma": sigma,
        "k1": k1,
        "k2": k2,
        "mask": mask,
        "mask_mode": mask_mode,
        "clamp": clamp,
        "reduction": reduction,
        "channel_axis": channel_axis,
        "spatial_dims": spatial_dims,
    }
    return evaluate("ssim", x, y, options, _similarity)[0]


@refusing_on_all_ranks
def ssim3d(
    x: DTensor,
    y: DTensor,
    *,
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
    spatial_dims: int = 3,
) -> DTensor:
    """`halofuse.ssim3d` of sharded volumes. Every rank of their mesh must call it.

    Args:
        x: Sharded on any of its batch, channels, depth and height, evenly or not. The other
            arguments, and the result, are as for `halofuse.distributed.ssim`.

    Example:
        >>> from torch.distributed.tensor import Shard, distribute_tensor
        >>> ranks = torch.distributed.get_world_size()  # in a process group
        >>> mesh = torch.distributed.device_mesh.init_device_mesh("cpu", (ranks,))
        >>> scan = distribute_tensor(torch.rand(24, 16, 16), mesh, [Shard(0)])
        >>> scores = halofuse.distributed.ssim3d(scan, scan / 2, window=7, reduction="none")
        >>> tuple(scores.shape), scores.placements
        ((18, 10, 10), (Shard(dim=0),))
    """
    options = {
        "data_range": data_range,
        "padding": padding,
        "window": window,
        "sigma": sigma,
        "k1": k1,
        "k2": k2,
        "mask": mask,
        "mask_mode": mask_mode,
        "clamp": clamp,
        "reduction": reduction,
        "channel_axis": channel_axis,
        "spatial_dims": spatial_dims,
    }
    return evaluate("ssim3d", x, y, options, _similarity)[0]


@refusing_on_all_ranks
def l1_ssim_loss(
    x: DTensor,
    y: DTensor,
    *,
    ssim_weight: float = 0.2,
    return_terms: bool = False,
    pixel_weight: Tensor | None = None,
    pixel_loss: PixelLoss = "l1",
    pixel_eps: float = 1e-3,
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
) -> Any:
    """`halofuse.l1_ssim_loss` of images or volumes, sharded as for `halofuse.distributed.ssim`. Any
    other option of that function gets an error that says what to do instead.

    Args:
        pixel_weight: Placed as a mask may be. If it requires a gradient and is whole along an axis
            that x is sharded on, every rank must run the backward pass, which adds up their shares.

    Example:
        >>> from torch.distributed.tensor import Shard, distribute_tensor
        >>> ranks = torch.distributed.get_world_size()  # in a process group
        >>> mesh = torch.distributed.device_mesh.init_device_mesh("cpu", (ranks,))
        >>> x, y = (distribute_tensor(torch.rand(3, 64, 64), mesh, [Shard(1)]) for _ in range(2))
        >>> halofuse.distributed.l1_ssim_loss(x.requires_grad_(), y, padding="zeros").backward()
        >>> x.grad.placements
        (Shard(dim=1),)
    """
    options = {
        "ssim_weight": ssim_weight,
        "return_terms": return_terms,
        "pixel_weight": pixel_weight,
        "pixel_loss": pixel_loss,
        "pixel_eps": pixel_eps,
        "data_range": data_range,
        "padding": padding,
        "window": window,
        "sigma": sigma,
        "k1": k1,
        "k2": k2,
        "mask": mask,
        "mask_mode": mask_mode,
        "clamp": clamp,
        "reduction": reduction,
        "channel_axis": channel_axis,
        "spatial_dims": spatial_dims,
    }
    results = evaluate("l1_ssim_loss", x, y, options, _loss)
    return tuple(results) if return_terms else results[0]
