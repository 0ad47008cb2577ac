"""SSIM and the L1 + SSIM loss, of images that are sharded across ranks."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

import halofuse
from halofuse._api.loss import PixelLoss
from halofuse._api.ssim import Clamp, MaskMode, Reduction
from halofuse._base.arguments import Padding
from halofuse.distributed._agreement import agree, sharing_errors
from halofuse.distributed._dtensor import DTensor, Replicate, sharded_like
from halofuse.distributed._halo import Part
from halofuse.distributed._operands import checked, from_planar
from halofuse.distributed._shards import (
    HEIGHT,
    Shards,
)
from halofuse.distributed._units import check_units


def _evaluate_eagerly(
    op: str, x: Any, y: Any, given: Mapping[str, Any], ssim_weight: float, with_terms: bool
) -> list[DTensor]:
    meshes = [value.device_mesh for value in (x, y, *given.values()) if isinstance(value, DTensor)]
    if meshes and meshes[0].get_coordinate() is None:
        raise ValueError(f"{op}: only the ranks of x's mesh may call it; got {meshes[0]}")
    with sharing_errors(meshes[0] if meshes else None):
        operands = checked(op, x, y, given, ssim_weight)
        facts = {**operands.facts, "return_terms": bool(with_terms)}
    mesh = x.device_mesh
    held = agree(op, mesh, facts, operands.x.shape)
    part = Part(operands, Shards(op, mesh, operands.split_by, operands.shape, held))
    check_units(op, mesh, operands, part.own.mask)

    if operands.reduction != "none":
        loss, *terms = part.reduced(float(ssim_weight), with_terms or ssim_weight < 1)
        results = [1 - loss] if op == "ssim" else [loss, *terms] if with_terms else [loss]
        everywhere = [Replicate()] * mesh.ndim
        return [
            DTensor.from_local(result.to(operands.dtype), mesh, everywhere, run_check=False)
            for result in results
        ]

    def evaluate(*images: Tensor, **options: Any) -> Sequence[Tensor]:
        if op == "ssim":
            return [halofuse.ssim(*images, **options)]
        if not with_terms:
            return [halofuse.l1_ssim_loss(*images, ssim_weight=ssim_weight, **options)]
        return [
            *halofuse.l1_ssim_loss(*images, ssim_weight=ssim_weight, return_terms=True, **options)
        ]

    axes = operands.axes
    sides = [n - 2 * part.margin * (axis >= HEIGHT) for n, axis in zip(x.shape, axes, strict=True)]
    whole = torch.empty(sides, device="meta")
    maps = part.maps(evaluate, 3 if with_terms else 1)
    return [sharded_like(x, from_planar(local, axes).contiguous(), whole) for local in maps]


# What a rank does depends on what the others tell it, which no graph can hold.
_evaluate: Callable[..., list[DTensor]] = torch.compiler.disable(_evaluate_eagerly)


def ssim(
    x: DTensor,
    y: DTensor,
    *,
    data_range: float | Tensor | None = None,
    padding: Padding = "valid",
    window: int | Sequence[float] = 11,
    sigma: float | Sequence[float] | None = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
    mask: Tensor | None = None,
    mask_mode: MaskMode = "hide",
    clamp: Clamp = False,
    reduction: Reduction = "mean",
    channel_axis: int | None = None,
    spatial_dims: int = 2,
    **refused: object,
) -> DTensor:
    """`halofuse.ssim` of sharded images. Every rank of their mesh must call it.

    Args:
        x: Sharded on any of its batch, channels and height, evenly or not.
        y: Sharded as x is.
        mask: Along each axis, sharded as x is or whole; a plain tensor counts as replicated. The
            other arguments are those of `halofuse.ssim`, the same on every rank.
        **refused: Any other raises on every rank, so that none is left waiting.

    Returns:
        A replicated result, or for `reduction="none"` a map with the placements of x.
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
    return _evaluate("ssim", x, y, options | refused, 1.0, False)[0]


def l1_ssim_loss(
    x: DTensor,
    y: DTensor,
    *,
    ssim_weight: float = 0.2,
    return_terms: bool = False,
    pixel_loss: PixelLoss = "l1",
    pixel_eps: float = 1e-3,
    data_range: float | Tensor | None = None,
    padding: Padding = "valid",
    window: int | Sequence[float] = 11,
    sigma: float | Sequence[float] | None = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
    mask: Tensor | None = None,
    mask_mode: MaskMode = "hide",
    clamp: Clamp = False,
    reduction: Reduction = "mean",
    channel_axis: int | None = None,
    spatial_dims: int = 2,
    **refused: object,
) -> Any:
    """`halofuse.l1_ssim_loss` of images that are sharded as for `halofuse.distributed.ssim`. Any
    other option of that function gets an error that says what to do instead."""
    options = {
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
    results = _evaluate("l1_ssim_loss", x, y, options | refused, ssim_weight, return_terms)
    return tuple(results) if return_terms else results[0]
