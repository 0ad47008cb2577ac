"""The built-in choice of active rows."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from halofuse._base import arguments as _arguments


@dataclasses.dataclass(frozen=True)
class TopRows:
    """Train the rows with the largest running gradient norm, and explore with the longest idle.

    Only active rows have a gradient, so an idle row keeps its last score, and a row that has never
    been measured ranks first. These are settings only: layers may share one.

    Args:
        share: The share of the rows that is active, above 0 and up to 1; at least one row.
        explore: The share of the active rows, rounded up, that goes to the longest idle.
        refresh_every: The optimiser steps between choices.
        decay: The weight of the past in the running norm, from 0 to below 1.
        seed: Breaks ties. No random generator is used.

    Example:
        >>> layer = halofuse.nn.ActiveRowLinear(8, 100, policy=halofuse.nn.TopRows(0.1))
        >>> layer.active.count
        10
    """

    share: float
    _: dataclasses.KW_ONLY
    explore: float = 0.25
    refresh_every: int = 10
    decay: float = 0.9
    seed: int = 0

    def __post_init__(self) -> None:
        for name, convert, valid, expected in (
            ("share", _arguments.number, lambda v: 0 < v <= 1, "above 0 and at most 1"),
            ("explore", _arguments.number, lambda v: 0 <= v <= 1, "from 0 to 1"),
            ("refresh_every", _arguments.integer, lambda v: v >= 1, "at least 1"),
            ("decay", _arguments.number, lambda v: 0 <= v < 1, "from 0 to below 1"),
            ("seed", _arguments.integer, lambda v: v >= 0, "at least 0"),
        ):
            value = convert("TopRows", name, getattr(self, name))
            if not valid(value):
                raise ValueError(f"TopRows: {name} must be {expected}; got {value}")
            object.__setattr__(self, name, value)  # A checkpoint holds plain numbers.


def _mixed(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's step, a bijection. Unlike a library's generator, no upgrade can change it."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ values >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return values ^ values >> np.uint64(31)


@dataclasses.dataclass
class TopRowsState:
    """All that a layer's next choice depends on: equal states choose equal rows on any device."""

    policy: TopRows
    steps: int
    scores: Tensor  # float32, and infinite until measured; it follows the gradients' device
    chosen_at: Tensor  # int64 on the CPU: the step at which each row was last chosen, or -1

    @classmethod
    def start(cls, policy: TopRows, rows: int) -> TopRowsState:
        scores = torch.full((rows,), math.inf, dtype=torch.float32, device="cpu")
        return cls(policy, 0, scores, torch.full((rows,), -1, dtype=torch.int64, device="cpu"))

    def observe(self, indices: Tensor, gradient: Tensor) -> None:
        """Fold in the norms of these rows. One that overflowed is left out."""
        rows = gradient.index_select(0, indices)
        norms = rows.float().norm(dim=1) if rows.ndim == 2 else rows.float().abs()
        scores = self.scores.to(gradient.device)
        past = scores.index_select(0, indices)
        running = torch.where(past.isinf(), norms, torch.lerp(norms, past, self.policy.decay))
        self.scores = scores.index_put((indices,), torch.where(norms.isfinite(), running, past))

    def choose(self) -> Tensor:
        """The next mask, on the CPU."""
        rows = len(self.scores)
        count = max(round(self.policy.share * rows), 1)
        explorers = math.ceil(round(self.policy.explore * count, 6))
        salt = _mixed(_mixed(np.array([self.policy.seed], np.uint64)) ^ np.uint64(self.steps))
        ties = _mixed(np.arange(rows, dtype=np.uint64) ^ salt)
        ranked = np.lexsort((ties, -self.scores.cpu().numpy()))
        best, rest = ranked[: count - explorers], ranked[count - explorers :]
        idle = rest[np.lexsort((ties[rest], self.chosen_at.numpy()[rest]))[:explorers]]
        mask = torch.from_numpy(np.isin(np.arange(rows), np.concatenate((best, idle))))
        self.chosen_at = self.chosen_at.masked_fill(mask, self.steps)
        return mask

    def state_dict(self) -> dict[str, Any]:
        return {
            "kind": "top_rows",
            "settings": dataclasses.asdict(self.policy),
            "steps": self.steps,
            "scores": self.scores.to("cpu", copy=True),
            "chosen_at": self.chosen_at.clone(),
        }

    @classmethod
    def from_state_dict(cls, op: str, state: Mapping[str, Any], rows: int) -> TopRowsState:
        if state["kind"] != "top_rows":
            raise ValueError(f"{op}: the policy must be 'top_rows'; got {state['kind']!r}")
        for name in ("scores", "chosen_at"):
            if state[name].shape != (rows,):
                raise ValueError(
                    f"{op}: {name} must have the shape ({rows},); got {tuple(state[name].shape)}"
                )
        return cls(
            TopRows(**state["settings"]),
            int(state["steps"]),
            state["scores"].to("cpu", torch.float32, copy=True),
            state["chosen_at"].to("cpu", torch.int64, copy=True),
        )
