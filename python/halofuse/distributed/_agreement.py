"""The first step of a collective call: every rank learns what every other was given.

Each rank checks its own arguments and sends one report of a fixed size, whatever it found. All then
judge the same reports, so either all go on or all raise.
"""

from __future__ import annotations

import contextlib
import datetime
import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh

_REPORT_BYTES = 1024
_LONGEST_FACT = 48
_ERRORS = (TypeError, ValueError, RuntimeError)
# How long a rank that was given no DTensor, and so knows no mesh, waits to tell the others.
_PATIENCE = datetime.timedelta(seconds=30)


def _groups_of(mesh: DeviceMesh | None) -> list[Any]:
    """A mesh of all ranks reports in the default group, where ranks meet whatever their meshes."""
    if mesh is None or mesh.size() == dist.get_world_size():
        return [dist.group.WORLD]
    return [mesh.get_group(dim) for dim in range(mesh.ndim)]


def _device_for(group: Any) -> torch.device:
    """The CPU if the group can send from it, which spares a wait for the GPU."""
    types = [entry.partition(":")[0] for entry in dist.get_backend_config(group).split(",")]
    return torch.device("cpu" if "cpu" in types else types[0])


def gather(mesh: DeviceMesh | None, report: Mapping[str, object]) -> list[dict[str, Any]]:
    text = json.dumps({"rank": dist.get_rank(), **report}).encode().ljust(_REPORT_BYTES)
    known = torch.frombuffer(bytearray(text), dtype=torch.uint8)
    for group in _groups_of(mesh):
        mine = known.to(_device_for(group))
        known = mine.new_empty(dist.get_world_size(group), *mine.shape)
        work = dist.all_gather(list(known), mine, group, async_op=True)
        work.wait(_PATIENCE) if mesh is None else work.wait()
    reports = [json.loads(row.tobytes()) for row in known.cpu().view(-1, _REPORT_BYTES).numpy()]
    return sorted(reports, key=lambda report: report["rank"])


def _brief(fact: object) -> str:
    text = ascii(fact)
    if len(text) <= _LONGEST_FACT:
        return text
    return f"{text[: _LONGEST_FACT - 15]}... #{hashlib.sha256(text.encode()).hexdigest()[:10]}"


@contextlib.contextmanager
def sharing_errors(mesh: DeviceMesh | None) -> Iterator[None]:
    """An error in the block also reaches the ranks that go on to `agree`."""
    try:
        yield
    except Exception as error:
        kind = next((i for i, known in enumerate(_ERRORS) if isinstance(error, known)), -1)
        # In JSON an ASCII character takes at most two bytes, once control characters are gone.
        message = "".join(c if " " <= c <= "~" else "?" for c in str(error)[:480])
        if dist.is_initialized():
            with contextlib.suppress(RuntimeError):  # The first error says more than a timeout.
                gather(mesh, {"error": kind, "message": message})
        raise


def agree(
    op: str, mesh: DeviceMesh, facts: Mapping[str, object], held: Sequence[int]
) -> dict[int, list[int]]:
    """Raise unless all ranks have the same `facts`; return the `held` of each, by global rank."""
    reports = gather(mesh, {"facts": [_brief(fact) for fact in facts.values()], "held": held})
    for report in reports:
        if "error" in report:
            raise _ERRORS[report["error"]](
                f"{op}: rank {report['rank']} could not start: {report['message']}"
            )
    first = reports[0]
    for index, name in enumerate(facts):  # In turn, since one may decide which others follow.
        for report in reports[1:]:
            if (ours := first["facts"][index]) != (theirs := report["facts"][index]):
                raise ValueError(
                    f"{op}: {name} must be the same on every rank; got {ours} on rank "
                    f"{first['rank']} and {theirs} on rank {report['rank']}"
                )
    return {report["rank"]: report["held"] for report in reports}
