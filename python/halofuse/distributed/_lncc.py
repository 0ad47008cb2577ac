"""Local normalised cross-correlation, of images or volumes that are sharded across ranks."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor

import halofuse
from halofuse._api.ssim import MaskMode, Reduction
from halofuse._base.arguments import Padding
from halofuse._base.windows import Sigma, Window
from halofuse.distributed._call import evaluate, refusing_on_all_ranks
from halofuse.distributed._dtensor import DTensor
from halofuse.distributed._halo import Formula, Part


def _correlation(part: Part) -> Sequence[Tensor]:
    bounds = (0.0 if part.options["squared"] else -1.0, 1.0)
    score = Formula(lambda **options: [halofuse.lncc(**options)], 1, bounds)
    return part.maps(score) if part.operands.reduction == "none" else part.means(score)


@refusing_on_all_ranks
def lncc(
    x: DTensor,
    y: DTensor,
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
) -> DTensor:
    """`halofuse.lncc` of sharded images. Every rank of their mesh must call it.

    Args:
        x: Sharded as for `halofuse.distributed.ssim`, as are y, the mask and the result.
        pixel_weight: As for `halofuse.distributed.l1_ssim_loss`.

    Example:
        >>> from torch.distributed.tensor import Shard, distribute_tensor
        >>> ranks = torch.distributed.get_world_size()  # in a process group
        >>> mesh = torch.distributed.device_mesh.init_device_mesh("cpu", (ranks,))
        >>> x = distribute_tensor(100 * torch.rand(3, 64, 64), mesh, [Shard(1)])
        >>> round(halofuse.distributed.lncc(x, -2 * x, squared=False).to_local().item(), 4)
        -1.0
    """
    options = {
        "window": window,
        "sigma": sigma,
        "eps": eps,
        "squared": squared,
        "padding": padding,
        "mask": mask,
        "mask_mode": mask_mode,
        "pixel_weight": pixel_weight,
        "reduction": reduction,
        "channel_axis": channel_axis,
        "spatial_dims": spatial_dims,
    }
    return evaluate("lncc", x, y, options, _correlation)[0]


@refusing_on_all_ranks
def lncc3d(
    x: DTensor,
    y: DTensor,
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
    spatial_dims: int = 3,
) -> DTensor:
    """`halofuse.lncc3d` of sharded volumes. Every rank of their mesh must call it.

    Args:
        x: Sharded on any of its batch, channels, depth and height, evenly or not. The other
            arguments, and the result, are as for `halofuse.distributed.lncc`.

    Example:
        >>> from torch.distributed.tensor import Shard, distribute_tensor
        >>> ranks = torch.distributed.get_world_size()  # in a process group
        >>> mesh = torch.distributed.device_mesh.init_device_mesh("cpu", (ranks,))
        >>> moved, fixed = (
        ...     distribute_tensor(torch.rand(24, 16, 16), mesh, [Shard(0)]) for _ in range(2)
        ... )
        >>> (1 - halofuse.distributed.lncc3d(moved.requires_grad_(), fixed)).backward()
        >>> moved.grad.placements
        (Shard(dim=0),)
    """
    options = {
        "window": window,
        "sigma": sigma,
        "eps": eps,
        "squared": squared,
        "padding": padding,
        "mask": mask,
        "mask_mode": mask_mode,
        "pixel_weight": pixel_weight,
        "reduction": reduction,
        "channel_axis": channel_axis,
        "spatial_dims": spatial_dims,
    }
    return evaluate("lncc3d", x, y, options, _correlation)[0]
