"""One rank's part of a sharded SSIM or local correlation.

With a window of radius r, a pixel's gradient depends on the windows within r of it, and so on the
pixels within 2r. Each rank therefore fetches 2r rows on either side of its own, and runs the fused
kernel once on that block as if it were a whole image:

    halo, outer r rows    their windows wrongly meet the block's edge, but reach no row of ours
    halo, inner r rows    their windows are right, and complete the gradient of our rows
    our rows              windows and gradient are both right

The gradient of the halo is dropped, since its owner computes it too. The backward pass of a reduced
result thus needs no other rank. The halo's windows are taken back out of the value.

The same holds along each spatial axis that is sharded, with that axis's own r, which may be 0. So a
volume's block may have two halos.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from halofuse._base import core
from halofuse._torch.tensors import backend_of
from halofuse.distributed._operands import Operands, Weights, for_images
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


@dataclasses.dataclass(frozen=True)
class Formula:
    """A single-process function. It returns `count` terms, of which the first is differentiable."""

    evaluate: Callable[..., Sequence[Tensor]]
    count: int
    # Of a term without a pixel_weight. Taking a halo out of a sum may round a mean beyond them.
    bounds: tuple[float, float] = (0.0, math.inf)


@dataclasses.dataclass
class _Block:
    """A box of this rank's images, and of any mask and pixel_weight."""

    tensors: dict[str, Tensor]  # by the names of their arguments
    box: Box

    @property
    def x(self) -> Tensor:
        return self.tensors["x"]

    def part(self, box: Box) -> _Block:
        box = tuple(map(overlap, box, self.box))
        return _Block({name: cropped(t, self.box, box) for name, t in self.tensors.items()}, box)

    def zeros(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """The result of an empty block, whose tensors must still get their empty gradients."""
        zeros = self.x.new_zeros(shape, dtype=dtype)
        # A tensor that is broadcast over no images is not empty, and its values do not count.
        learned = (t[:0].sum() for t in self.tensors.values() if t.requires_grad)
        return sum(learned, zeros)


def _within(split: Split, sides: Sequence[int], by: Sequence[int]) -> Split:
    """Every span widened, as far as the images reach."""
    return [
        [overlap(widened(span, amount), range(side)) for span in spans]
        for spans, side, amount in zip(split, sides, by, strict=True)
    ]


def _times(factor: int, amounts: Sequence[int]) -> tuple[int, ...]:
    return tuple(factor * amount for amount in amounts)


class Part:
    """One rank's part in a call on which all ranks have agreed."""

    def __init__(self, operands: Operands, shards: Shards) -> None:
        self.operands, self.shards = operands, shards
        self.options = for_images(operands.options, shards.own(BATCH))
        # A mask that multiplies the images has no say in the means.
        self.mask_weighs = "mask" in operands.weights and self.options["mask_mode"] == "hide"
        # For the sums, of which those of the halo are taken back out. Metal has no float64.
        self.wide = torch.float32 if backend_of(operands.x) is core.Device.metal else torch.float64
        weights = {name: self._own_part(given) for name, given in operands.weights.items()}
        self.own = _Block({"x": operands.x, "y": operands.y, **weights}, shards.mine(shards.split))
        # How far the outermost windows' centres lie from the edges.
        self.margins = _times(self.options["padding"] == "valid", operands.radii)
        self.blocks = _within(shards.split, shards.shape[SPATIAL:], _times(2, operands.radii))
        self.block = self._with_halo()

    def _own_part(self, weights: Weights) -> Tensor:
        local, shards = weights.local, self.shards
        whole_along = shards.split_by.keys() - weights.split_by.keys()

        def from_all_ranks(gradient: Tensor) -> Tensor:
            total = gradient.clone(memory_format=torch.contiguous_format)
            shards.sum(total, whole_along)
            return total

        local = _substitute(local, local, from_all_ranks) if whole_along else local
        for axis in whole_along:
            if local.shape[axis] > 1:
                local = local.narrow(axis, shards.own(axis).start, len(shards.own(axis)))
        return local.expand(-1, -1, *self.operands.x.shape[SPATIAL:])

    def _with_halo(self) -> _Block:
        own, box = self.own, self.shards.mine(self.blocks)
        held = [tensor.detach() for tensor in own.tensors.values()]
        moved = zip(
            own.tensors, self.shards.move(held, self.shards.split, self.blocks), strict=True
        )
        own_box = own.box

        def drop_halo(gradient: Tensor) -> Tensor:
            return cropped(gradient, box, own_box)

        return _Block(
            {name: _substitute(own.tensors[name], t, drop_halo) for name, t in moved}, box
        )

    def _weights(self, block: _Block) -> Tensor:
        """For each plane, the sum of the mask over the block."""
        planes = block.x.shape[:SPATIAL]
        if not self.mask_weighs:
            return block.x.new_full(planes, pixels_in(block.box), dtype=self.wide)
        by_row = block.tensors["mask"].sum(-1, dtype=self.operands.dtype)
        return by_row.flatten(SPATIAL).sum(-1, dtype=self.wide).expand(planes)

    @torch.no_grad()
    def _sums_from_map(
        self, formula: Formula, block: _Block, centres: Box, options: Mapping[str, Any]
    ) -> Tensor:
        """The weighted sums of the terms over a few rows of the block, for each plane."""
        if not all(centres):
            return block.x.new_zeros(formula.count, *block.x.shape[:SPATIAL], dtype=self.wide)
        strip = block.part(grown(centres, self.operands.radii))
        if options["padding"] == "valid":
            options = {**options, "padding": "zeros"}
        terms = formula.evaluate(**strip.tensors, **options, reduction="none")
        maps = cropped(torch.stack([*terms]), strip.box, centres).to(self.wide)
        if self.mask_weighs:
            maps = maps * strip.part(centres).tensors["mask"]
        return maps.sum(tuple(range(-len(centres), 0)))

    def means(self, formula: Formula, *, has_windows: bool = True) -> list[Tensor]:
        """The terms, in `wide` and the same on every rank. One without windows needs no halo, and
        is averaged over all pixels."""
        shards, dtype, options = self.shards, self.operands.dtype, self.options
        block = self.block if has_windows else self.own
        counted = grown(block.box, _times(-has_windows, self.margins))
        centres = tuple(map(overlap, self.own.box, counted))
        in_block = self._weights(block.part(counted))
        if block.x.numel() == 0:
            first = block.zeros(in_block.shape, dtype)
            sums = in_block.new_zeros(formula.count, *in_block.shape)
        else:
            first, *others = formula.evaluate(**block.tensors, **options, reduction="channel")
            if 2 * pixels_in(centres) < pixels_in(counted):  # A difference would lose precision.
                sums = self._sums_from_map(formula, block, centres, options)
            else:
                sums = torch.stack((first.detach(), *others)) * in_block
                for halo in around(centres, counted):
                    sums -= self._sums_from_map(formula, block, halo, options)

        # Every rank adds its planes to a table of the whole batch's, already reduced.
        images, channels = shards.own(BATCH), shards.own(CHANNEL)
        planes = (..., slice(images.start, images.stop), slice(channels.start, channels.stop))
        grid = shards.shape[:SPATIAL]
        kept = ("mean", "image", "channel").index(self.operands.reduction)
        padded = (*grid[:kept], *[1] * (2 - kept))
        table = sums.new_zeros(formula.count + 1, *grid)
        table[planes] = torch.cat((sums, self._weights(block.part(centres))[None]))
        table = table.sum_to_size(len(table), *padded)
        shards.sum(table, shards.split_by)

        weights = table[-1]
        if self.mask_weighs and math.prod(grid) > 0:  # An empty mask gives terms of 0.
            weights = torch.where(weights == 0, 1, weights)
        share = in_block / weights.expand(grid)[planes]
        means = (table[:-1] / weights).view(formula.count, *grid[:kept])
        total, *others = means if "pixel_weight" in block.tensors else means.clamp(*formula.bounds)

        def to_planes(upstream: Tensor) -> Tensor:
            return (upstream.reshape(padded).expand(grid)[planes] * share).to(dtype)

        return [_substitute(first, total, to_planes), *others]

    def maps(self, formula: Formula) -> list[Tensor]:
        """This rank's box of the terms' maps."""
        block, shards, margins = self.block, self.shards, self.margins
        whole = shards.shape[SPATIAL:]
        sides = [side - 2 * margin for side, margin in zip(whole, margins, strict=True)]

        def on_map(split: Split) -> Split:
            moved = [
                [range(span.start - margin, span.stop - margin) for span in spans]
                for spans, margin in zip(split, margins, strict=True)
            ]
            return _within(moved, sides, _times(0, margins))

        computed = on_map(_within(self.blocks, whole, _times(-1, margins)))
        right = on_map(shards.split)
        # Where the images are split as DTensor would split them, so is the map.
        final = [
            chunks(side, len(spans)) if spans == chunks(full, len(spans)) else centred
            for spans, side, full, centred in zip(shards.split, sides, whole, right, strict=True)
        ]
        if block.x.numel() == 0:
            shape = (*block.x.shape[:SPATIAL], *map(len, shards.mine(computed)))
            maps: Sequence[Tensor] = [block.zeros(shape, self.operands.dtype)] * formula.count
        else:
            maps = formula.evaluate(**block.tensors, **self.options, reduction="none")
        ours = [cropped(m.detach(), shards.mine(computed), shards.mine(right)) for m in maps]
        first, *others = shards.move(ours, right, final)

        def to_block(upstream: Tensor) -> Tensor:
            return shards.move([upstream], final, computed)[0]

        return [_substitute(maps[0], first, to_block), *others]
