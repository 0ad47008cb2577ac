"""Which rows a gradient came from."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from halofuse._api.active_row import ActiveRows, mask_of

Active = Tensor | ActiveRows


def union(first: Active | None, second: Active | None) -> Active | None:
    """None stands for all rows."""
    if first is None or second is None:
        return None
    return first if first is second else mask_of(first) | mask_of(second)


def _among(rows: Active | None, kept: Tensor) -> Tensor:
    return kept if rows is None else mask_of(rows).to(kept.device) & kept


class Passes(NamedTuple):
    """The rows of the backward passes that have added to one parameter's gradient.

    Anyone may zero a gradient in place, unseen, and so discard some of these passes. Only its
    values can tell, so they are consulted, on their device, wherever that could matter.
    """

    latest: Active | None
    earlier: tuple[Active | None, ...] = ()  # their union, if there were others

    def followed_by(self, rows: Active | None) -> Passes:
        if rows is self.latest:
            return self
        if not self.earlier:
            return Passes(rows, (self.latest,))
        return Passes(rows, (union(self.earlier[0], self.latest),))

    def to(self, device: torch.device) -> Passes:
        latest, *earlier = (
            rows if rows is None else mask_of(rows).to(device)
            for rows in (self.latest, *self.earlier)
        )
        return Passes(latest, tuple(earlier))

    def rows_in(self, gradient: Tensor, active: Active | None) -> Tensor:
        """The rows to update. One that is no longer `active` needs a sign that its pass is still
        in the gradient: for the latest, any value but zero; for an earlier one, one in that row."""
        is_held = gradient.reshape(len(gradient), -1).any(1)
        is_active = torch.ones_like(is_held) if active is None else mask_of(active)
        rows = _among(self.latest, is_active | is_held.any())
        return rows | _among(self.earlier[0], is_held) if self.earlier else rows
