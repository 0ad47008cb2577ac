"""One rank's part of a sharded SSIM.

With a window of radius r, a pixel's gradient depends on the windows within r of it, and so on the
pixels within 2r. Each rank therefore fetches 2r rows on either side of its own, and runs the fused
kernel once on that block as if it were a whole image:

    halo, outer r rows    their windows wrongly meet the block's edge, but reach no row of ours
    halo, inner r rows    their windows are right, and complete the gradient of our rows
    our rows              windows and gradient are both right

The gradient of the halo is dropped, since its owner computes it too. The backward pass of a reduced
result thus needs no other rank. The halo's windows are taken back out of the value.

The same holds along each spatial axis that is sharded, so a volume's block may have two halos.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

import halofuse
from halofuse._base import core
from halofuse._torch.tensors import backend_of
from halofuse.distributed._operands import Operands, for_images
from halofuse.distributed._shards import (
    BATCH,
    CHANNEL,
    SPATIAL,
    Box,
    Shards,
    Split,
    around,
    chunks,
    cropped,
    grown,
    overlap,
    pixels_in,
    widened,
)


class _Substitute(torch.autograd.Function):
    """Stands `value` in for `source`, which gets `adjoint(upstream)` as its gradient."""

    @staticmethod
    def forward(
        ctx: Any, source: Tensor, value: Tensor, adjoint: Callable[[Tensor], Tensor]
    ) -> Tensor:
        ctx.adjoint = adjoint
        return value.detach()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError(
                "halofuse.distributed: create_graph must be False, because second derivatives "
                "would miss the rows of other ranks"
            )
        return ctx.adjoint(upstream), None, None


def _substitute(source: Tensor, value: Tensor, adjoint: Callable[[Tensor], Tensor]) -> Tensor:
    result: Tensor = _Substitute.apply(source, value.detach(), adjoint)
    return result


@dataclasses.dataclass
class _Block:
    """A box of this rank's images."""

    x: Tensor
    y: Tensor
    mask: Tensor | None
    box: Box

    def part(self, box: Box) -> _Block:
        box = tuple(map(overlap, box, self.box))
        mask = None if self.mask is None else cropped(self.mask, self.box, box)
        return _Block(cropped(self.x, self.box, box), cropped(self.y, self.box, box), mask, box)

    def zeros(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """The result of an empty block, whose images must still get their empty gradients."""
        zeros = self.x.new_zeros(shape, dtype=dtype)
        return sum((image.sum() for image in (self.x, self.y) if image.requires_grad), zeros)


def _within(split: Split, sides: Sequence[int], by: int) -> Split:
    """Every span widened, as far as the images reach."""
    return [
        [overlap(widened(span, by), range(side)) for span in spans]
        for spans, side in zip(split, sides, strict=True)
    ]


class Part:
    """One rank's part in a call on which all ranks have agreed."""

    def __init__(self, operands: Operands, shards: Shards) -> None:
        self.operands, self.shards = operands, shards
        self.options = for_images(operands.options, shards.own(BATCH))
        # A mask that multiplies the images has no say in the means.
        self.mask_weighs = operands.mask is not None and self.options["mask_mode"] == "hide"
        # For the sums, of which those of the halo are taken back out. Metal has no float64.
        self.wide = torch.float32 if backend_of(operands.x) is core.Device.metal else torch.float64
        self.own = _Block(operands.x, operands.y, self._own_mask(), shards.mine(shards.split))
        # How far the outermost windows' centres lie from the edge.
        self.margin = operands.radius if self.options["padding"] == "valid" else 0
        self.blocks = _within(shards.split, shards.shape[SPATIAL:], 2 * operands.radius)
        self.block = self._with_halo()

    def _own_mask(self) -> Tensor | None:
        mask, shards = self.operands.mask, self.shards
        if mask is None:
            return None
        for axis in shards.split_by.keys() - self.operands.mask_split_by.keys():
            if mask.shape[axis] > 1:
                mask = mask.narrow(axis, shards.own(axis).start, len(shards.own(axis)))
        return mask.expand(-1, -1, *self.operands.x.shape[SPATIAL:])

    def _with_halo(self) -> _Block:
        own, box = self.own, self.shards.mine(self.blocks)
        held = [tensor.detach() for tensor in (own.x, own.y, own.mask) if tensor is not None]
        x, y, *mask = self.shards.move(held, self.shards.split, self.blocks)
        own_box = own.box

        def drop_halo(gradient: Tensor) -> Tensor:
            return cropped(gradient, box, own_box)

        x, y = _substitute(own.x, x, drop_halo), _substitute(own.y, y, drop_halo)
        return _Block(x, y, mask[0] if mask else None, box)

    def _weights(self, block: _Block) -> Tensor:
        """For each plane, the sum of the mask over the block."""
        planes = block.x.shape[:SPATIAL]
        if block.mask is None or not self.mask_weighs:
            return block.x.new_full(planes, pixels_in(block.box), dtype=self.wide)
        by_row = block.mask.sum(-1, dtype=self.operands.dtype)
        return by_row.flatten(SPATIAL).sum(-1, dtype=self.wide).expand(planes)

    @staticmethod
    def _terms(block: _Block, options: Mapping[str, Any]) -> tuple[Tensor, Tensor]:
        """The loss; and stacked, the loss, L1 and 1 − SSIM, which are all 0 where x equals y."""
        loss, l1, similarity = halofuse.l1_ssim_loss(
            block.x, block.y, return_terms=True, mask=block.mask, **options
        )
        return loss, torch.stack((loss.detach(), l1, 1 - similarity))

    @torch.no_grad()
    def _sums_from_map(
        self, block: _Block, centres: Box, margin: int, options: Mapping[str, Any]
    ) -> Tensor:
        """The weighted sums of the three terms over a few rows of the block, for each plane."""
        if not all(centres):
            return block.x.new_zeros(3, *block.x.shape[:SPATIAL], dtype=self.wide)
        strip = block.part(grown(centres, self.operands.radius))
        padding = "zeros" if margin else options["padding"]
        _, maps = self._terms(strip, {**options, "padding": padding, "reduction": "none"})
        maps = cropped(maps, strip.box, centres).to(self.wide)
        if (mask := strip.part(centres).mask) is not None and self.mask_weighs:
            maps = maps * mask
        return maps.sum(tuple(range(-len(centres), 0)))

    def _mean(
        self, block: _Block, margin: int, options: Mapping[str, Any]
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The three terms, averaged over all ranks' pixels that lie within the margin."""
        shards, dtype = self.shards, self.operands.dtype
        counted = grown(block.box, -margin)
        centres = tuple(map(overlap, self.own.box, counted))
        in_block = self._weights(block.part(counted))
        if block.x.numel() == 0:
            loss = block.zeros(in_block.shape, dtype)
            sums = in_block.new_zeros(3, *in_block.shape)
        else:
            loss, means = self._terms(block, {**options, "reduction": "channel"})
            if 2 * pixels_in(centres) < pixels_in(counted):  # A difference would lose precision.
                sums = self._sums_from_map(block, centres, margin, options)
            else:
                sums = means * in_block
                for halo in around(centres, counted):
                    sums -= self._sums_from_map(block, halo, margin, options)

        # Every rank adds its planes to a table of the whole batch's, already reduced.
        images, channels = shards.own(BATCH), shards.own(CHANNEL)
        planes = (..., slice(images.start, images.stop), slice(channels.start, channels.stop))
        grid = shards.shape[:SPATIAL]
        kept = ("mean", "image", "channel").index(self.operands.reduction)
        padded = (*grid[:kept], *[1] * (2 - kept))
        table = sums.new_zeros(4, *grid)
        table[planes] = torch.cat((sums, self._weights(block.part(centres))[None]))
        table = table.sum_to_size(4, *padded)
        shards.sum(table)

        weights = table[3]
        if self.mask_weighs and math.prod(grid) > 0:  # An empty mask gives a loss of 0.
            weights = torch.where(weights == 0, 1, weights)
        share = in_block / weights.expand(grid)[planes]
        total, l1, dissimilarity = (table[:3] / weights).clamp(min=0).view(3, *grid[:kept])

        def to_planes(upstream: Tensor) -> Tensor:
            return (upstream.reshape(padded).expand(grid)[planes] * share).to(dtype)

        return _substitute(loss, total, to_planes), l1, dissimilarity

    def reduced(self, ssim_weight: float, with_l1: bool) -> tuple[Tensor, Tensor, Tensor]:
        """The loss, L1 and SSIM, in `wide` and the same on every rank."""
        options = self.options
        # Valid windows and L1 are averaged over different pixels, so each then takes its own pass.
        fused = {**options, "ssim_weight": 1.0 if self.margin else ssim_weight}
        loss, l1, dissimilarity = self._mean(self.block, self.margin, fused)
        if self.margin and with_l1:
            # The smallest window that the tuned kernel serves; its SSIM has no weight.
            alone = {**options, "ssim_weight": 0.0, "padding": "zeros", "window": 7, "sigma": 1.5}
            l1 = self._mean(self.own, 0, alone)[0]
            loss = (1 - ssim_weight) * l1 + ssim_weight * loss
        return loss, l1.detach(), 1 - dissimilarity

    def maps(self, evaluate: Callable[..., Sequence[Tensor]], count: int) -> list[Tensor]:
        """This rank's box of `count` maps, of which the first is differentiable."""
        block, shards, margin = self.block, self.shards, self.margin
        sides = [side - 2 * margin for side in shards.shape[SPATIAL:]]

        def on_map(split: Split) -> Split:
            moved = [[range(s.start - margin, s.stop - margin) for s in spans] for spans in split]
            return _within(moved, sides, 0)

        computed = on_map(_within(self.blocks, shards.shape[SPATIAL:], -margin))
        right = on_map(shards.split)
        # Where the images are split as DTensor would split them, so is the map.
        final = [
            chunks(side, len(spans)) if spans == chunks(side + 2 * margin, len(spans)) else centred
            for spans, side, centred in zip(shards.split, sides, right, strict=True)
        ]
        if block.x.numel() == 0:
            shape = (*block.x.shape[:SPATIAL], *map(len, shards.mine(computed)))
            maps: Sequence[Tensor] = [block.zeros(shape, self.operands.dtype)] * count
        else:
            maps = evaluate(block.x, block.y, mask=block.mask, reduction="none", **self.options)
        ours = [cropped(m.detach(), shards.mine(computed), shards.mine(right)) for m in maps]
        first, *others = shards.move(ours, right, final)

        def to_block(upstream: Tensor) -> Tensor:
            return shards.move([upstream], final, computed)[0]

        return [_substitute(maps[0], first, to_block), *others]
