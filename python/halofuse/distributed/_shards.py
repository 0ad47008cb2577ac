"""Which rank holds which part of a batch of images, and the moving of rows between them.

Tensors here are (N, C, H, W) or (N, C, D, H, W) views. A span is a `range` along one axis of the
whole batch, and its rows are the steps along that axis: along the depth, they are slices.
"""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

BATCH, CHANNEL, SPATIAL = range(3)  # The last is the first of the spatial axes.
Box = tuple[range, ...]
"""A span along each spatial axis."""

_connected: weakref.WeakSet[Any] = weakref.WeakSet()


def axis_names(spatial_rank: int) -> tuple[str, ...]:
    return ("batch", "channels", *("depth", "height", "width")[-spatial_rank:])


def overlap(a: range, b: range) -> range:
    start = max(a.start, b.start)
    return range(start, max(start, min(a.stop, b.stop)))


def widened(span: range, by: int) -> range:
    """An empty span stays empty. A negative amount narrows."""
    return range(span.start - by, span.stop + by) if span else span


def rows_of(tensor: Tensor, axis: int, held: range, wanted: range) -> Tensor:
    """A view of the rows `wanted`, of a tensor that is the rows `held`."""
    return tensor.narrow(axis, wanted.start - held.start if wanted else 0, len(wanted))


def cropped(tensor: Tensor, held: Box, wanted: Box) -> Tensor:
    """A view of the box `wanted`, of a tensor whose last axes are the box `held`."""
    for axis in range(-len(held), 0):
        tensor = rows_of(tensor, axis, held[axis], wanted[axis])
    return tensor


def grown(box: Box, by: Sequence[int]) -> Box:
    return tuple(map(widened, box, by))


def pixels_in(box: Box) -> int:
    return math.prod(map(len, box))


def around(inner: Box, outer: Box) -> Iterator[Box]:
    """Disjoint boxes that make up the rest of `outer`."""
    for i, (core, span) in enumerate(zip(inner, outer, strict=True)):
        for side in range(span.start, core.start), range(core.stop, span.stop):
            if side:
                yield (*inner[:i], side, *outer[i + 1 :])


def chunks(size: int, parts: int) -> list[range]:
    """How DTensor itself splits an axis."""
    length = -(-size // parts)
    return [overlap(range(i * length, (i + 1) * length), range(size)) for i in range(parts)]


Split = Sequence[Sequence[range]]
"""For each spatial axis, a span for each of the ranks that share it out with this one, in order."""


class Shards:
    """Every rank makes one from the same arguments, so all raise alike.

    Args:
        op: For errors.
        mesh: The ranks.
        split_by: For each axis that is sharded, the dimension of the mesh that shards it.
        shape: Of the whole batch.
        held: The shape of each rank's shard, by global rank. Any split is allowed.
    """

    def __init__(
        self,
        op: str,
        mesh: DeviceMesh,
        split_by: Mapping[int, int],
        shape: Sequence[int],
        held: Mapping[int, Sequence[int]],
    ) -> None:
        self.mesh, self.split_by, self.shape = mesh, split_by, tuple(shape)
        self._spans: list[list[range]] = []
        self._place: list[int] = []
        self._lines: list[list[int]] = []
        names = axis_names(len(shape) - SPATIAL)
        ranks, me = mesh.mesh, dist.get_rank()
        for axis, size in enumerate(shape):
            # Each line lists the ranks that share out this axis between them.
            dim = split_by.get(axis)
            grid = ranks[..., None] if dim is None else ranks.movedim(dim, -1)
            lines: list[list[int]] = grid.reshape(-1, grid.shape[-1]).tolist()
            lengths = [held[rank][axis] for rank in lines[0]]
            for line in lines:
                found = [held[rank][axis] for rank in line]
                if found != lengths or sum(found) != size:
                    alike = "" if line is lines[0] else f" as {lengths} does on ranks {lines[0]}"
                    raise ValueError(
                        f"{op}: the shards of x must make up its {names[axis]}, {size}"
                        f"{alike}; got {found} on ranks {line}"
                    )
            ends = itertools.accumulate(lengths, initial=0)
            self._spans.append(list(itertools.starmap(range, itertools.pairwise(ends))))
            mine = next(line for line in lines if me in line)
            self._place.append(mine.index(me))
            self._lines.append(mine)

    @property
    def split(self) -> Split:
        """How the images themselves are shared out."""
        return self._spans[SPATIAL:]

    def mine(self, split: Split) -> Box:
        return tuple(spans[self._place[axis]] for axis, spans in enumerate(split, SPATIAL))

    def own(self, axis: int) -> range:
        return self._spans[axis][self._place[axis]]

    def sum(self, tensor: Tensor, axes: Iterable[int]) -> None:
        """In place, over the ranks that hold different shards of these axes."""
        for dim in sorted(self.split_by[axis] for axis in axes):
            dist.all_reduce(tensor, group=self.mesh.get_group(dim))

    def move(self, tensors: Sequence[Tensor], held: Split, wanted: Split) -> list[Tensor]:
        """Given this rank's box of `held` of each tensor, return its box of `wanted`.

        Axes take turns, and each passes on what the last one brought, so corners need no messages
        of their own.
        """
        for axis, (have, want) in enumerate(zip(held, wanted, strict=True), SPATIAL):
            if list(have) != list(want):
                tensors = self._move_rows(tensors, axis, have, want)
        return list(tensors)

    def _move_rows(
        self, tensors: Sequence[Tensor], axis: int, held: Sequence[range], wanted: Sequence[range]
    ) -> list[Tensor]:
        """A rank may want rows from several others, so a shard may be thinner than a halo."""
        have, want = held[self._place[axis]], wanted[self._place[axis]]
        results = [_like(tensor, axis, len(want)) for tensor in tensors]
        messages: list[tuple[Any, Tensor, int]] = []
        arrivals: list[tuple[Tensor, Tensor]] = []
        for tensor, result in zip(tensors, results, strict=True):
            for rank, theirs, needed in zip(self._lines[axis], held, wanted, strict=True):
                outgoing = rows_of(tensor, axis, have, overlap(have, needed))
                place = rows_of(result, axis, want, overlap(theirs, want))
                if rank == dist.get_rank():
                    place.copy_(outgoing)
                    continue
                if outgoing.numel():
                    messages.append((dist.isend, outgoing.contiguous(), rank))
                if place.numel():
                    arrivals.append((place, place.new_empty(place.shape)))
                    messages.append((dist.irecv, arrivals[-1][1], rank))
        self._exchange(axis, messages, tensors[0].device)
        for place, arrived in arrivals:
            place.copy_(arrived)
        return results

    def _exchange(
        self, axis: int, messages: list[tuple[Any, Tensor, int]], device: torch.device
    ) -> None:
        group = self.mesh.get_group(self.split_by[axis])
        if group not in _connected:
            # NCCL needs all ranks in a group's first operation, and an empty shard has no messages.
            dist.all_reduce(torch.zeros(1, device=device), group=group)
            _connected.add(group)
        # As bytes, since back ends differ in the dtypes that they carry.
        batch = [dist.P2POp(way, _bytes_of(tensor), rank, group) for way, tensor, rank in messages]
        for work in dist.batch_isend_irecv(batch) if batch else ():
            work.wait()


def _bytes_of(contiguous: Tensor) -> Tensor:
    # Not view(-1), which may leave any stride on a single element.
    return contiguous.as_strided([contiguous.numel()], [1]).view(torch.uint8)


def _like(tensor: Tensor, axis: int, rows: int) -> Tensor:
    """Interleaved channels stay so, for the gradient to have its image's layout."""
    shape: list[int] = list(tensor.shape)
    shape[axis] = rows
    images, channels, *sides = shape
    if channels > 1 and tensor.stride(CHANNEL) == 1:
        return tensor.new_empty(images, *sides, channels).movedim(-1, CHANNEL)
    return tensor.new_empty(images, channels, *sides)
