"""Which rank holds which part of a batch of images, and the moving of rows between them.

Tensors here are (N, C, H, W) views, and a span is a `range` along one axis of the whole batch.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

BATCH, CHANNEL, HEIGHT, WIDTH = range(4)
AXIS_NAMES = ("batch", "channels", "height", "width")

_connected: weakref.WeakSet[Any] = weakref.WeakSet()


def overlap(a: range, b: range) -> range:
    start = max(a.start, b.start)
    return range(start, max(start, min(a.stop, b.stop)))


def widened(span: range, by: int) -> range:
    """An empty span stays empty. A negative amount narrows."""
    return range(span.start - by, span.stop + by) if span else span


def rows_of(tensor: Tensor, held: range, wanted: range) -> Tensor:
    """A view of the rows `wanted`, of a tensor that is the rows `held`."""
    return tensor.narrow(HEIGHT, wanted.start - held.start if wanted else 0, len(wanted))


def chunks(size: int, parts: int) -> list[range]:
    """How DTensor itself splits an axis."""
    length = -(-size // parts)
    return [overlap(range(i * length, (i + 1) * length), range(size)) for i in range(parts)]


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
        self._row_ranks: list[int] = []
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
                        f"{op}: the shards of x must make up its {AXIS_NAMES[axis]}, {size}"
                        f"{alike}; got {found} on ranks {line}"
                    )
            ends = itertools.accumulate(lengths, initial=0)
            self._spans.append(list(itertools.starmap(range, itertools.pairwise(ends))))
            mine = next(line for line in lines if me in line)
            self._place.append(mine.index(me))
            if axis == HEIGHT:
                self._row_ranks = mine

    @property
    def rows(self) -> list[range]:
        """The rows of each rank that shares this rank's images, top first."""
        return self._spans[HEIGHT]

    def mine(self, rows: Sequence[range]) -> range:
        """This rank's entry in a list like `rows`."""
        return rows[self._place[HEIGHT]]

    def own(self, axis: int) -> range:
        return self._spans[axis][self._place[axis]]

    def sum(self, tensor: Tensor) -> None:
        """In place, over the ranks that hold different shards."""
        for dim in sorted(self.split_by.values()):
            dist.all_reduce(tensor, group=self.mesh.get_group(dim))

    def move_rows(
        self, tensors: Sequence[Tensor], held: Sequence[range], wanted: Sequence[range]
    ) -> list[Tensor]:
        """Given the rows `held` of each tensor, return the rows `wanted`; both are like `rows`.

        A rank may want rows from several others, so a shard may be thinner than a halo.
        """
        if list(held) == list(wanted):
            return list(tensors)
        have, want = self.mine(held), self.mine(wanted)
        results = [_like(tensor, len(want)) for tensor in tensors]
        messages: list[tuple[Any, Tensor, int]] = []
        arrivals: list[tuple[Tensor, Tensor]] = []
        for tensor, result in zip(tensors, results, strict=True):
            for rank, theirs, needed in zip(self._row_ranks, held, wanted, strict=True):
                outgoing = rows_of(tensor, have, overlap(have, needed))
                place = rows_of(result, want, overlap(theirs, want))
                if rank == dist.get_rank():
                    place.copy_(outgoing)
                    continue
                if outgoing.numel():
                    messages.append((dist.isend, outgoing.contiguous(), rank))
                if place.numel():
                    arrivals.append((place, place.new_empty(place.shape)))
                    messages.append((dist.irecv, arrivals[-1][1], rank))
        self._exchange(messages, tensors[0].device)
        for place, arrived in arrivals:
            place.copy_(arrived)
        return results

    def _exchange(self, messages: list[tuple[Any, Tensor, int]], device: torch.device) -> None:
        group = self.mesh.get_group(self.split_by[HEIGHT])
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


def _like(tensor: Tensor, rows: int) -> Tensor:
    """Interleaved channels stay so, for the gradient to have its image's layout."""
    images, channels, _, columns = tensor.shape
    if channels > 1 and tensor.stride(CHANNEL) == 1:
        return tensor.new_empty(images, rows, columns, channels).permute(0, 3, 1, 2)
    return tensor.new_empty(images, channels, rows, columns)
