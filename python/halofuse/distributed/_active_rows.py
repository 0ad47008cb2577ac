"""Keeps the masks of ActiveRowLinear layers equal under DistributedDataParallel."""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.hooks import RemovableHandle

from halofuse._api.active_row import ActiveRows
from halofuse._base.arguments import type_name
from halofuse.nn.active_row import ActiveRowLinear


def _layers_of(model: DistributedDataParallel) -> list[ActiveRowLinear]:
    return [module for module in model.modules() if isinstance(module, ActiveRowLinear)]


def _copy_from_first_rank(layers: list[ActiveRowLinear], group: Any) -> None:
    if not layers:
        return
    states = [layer.rows_state_dict() for layer in layers]
    dist.broadcast_object_list(
        states, dist.get_global_rank(group, 0), group, layers[0].weight.device
    )
    if dist.get_rank(group) == 0:
        return
    for layer, state in zip(layers, states, strict=True):
        layer.load_rows_state_dict(state)


def _masks_differ(layers: list[ActiveRowLinear], group: Any) -> bool:
    device = layers[0].weight.device
    masks = []
    for layer in layers:
        active = layer.active
        if active is None:
            active = torch.ones(layer.out_features, dtype=torch.bool, device=device)
        masks.append((active.mask if isinstance(active, ActiveRows) else active).to(device))
    mask = torch.cat(masks)
    # For each row, whether it is active on any rank, and whether it is inactive on any.
    seen = torch.stack((mask, ~mask)).to(torch.uint8)
    dist.all_reduce(seen, dist.ReduceOp.MAX, group)
    return bool(seen.all(0).any())


def _before_forward(model: DistributedDataParallel, _: object) -> None:
    layers = _layers_of(model)
    if torch.is_grad_enabled() and layers and _masks_differ(layers, model.process_group):
        _copy_from_first_rank(layers, model.process_group)


def keep_rows_equal(model: DistributedDataParallel) -> RemovableHandle:
    """Give every `ActiveRowLinear` the first rank's mask and policy, now and whenever they differ.

    DistributedDataParallel copies the first rank's parameters and buffers, but the rows are
    neither; ranks that trained different rows would drift apart. Every rank must call this. From
    then on each forward pass with gradients compares the masks, in one small all-reduce.

    Returns:
        A handle whose `remove()` ends the comparing, which equal policies do not need.

    Example:
        >>> layer = halofuse.nn.ActiveRowLinear(16, 64, active=torch.rand(64) < 0.25)
        >>> model = torch.nn.parallel.DistributedDataParallel(layer)  # in a process group
        >>> handle = halofuse.distributed.keep_rows_equal(model)
        >>> model(torch.randn(8, 16)).sum().backward()
    """
    if not isinstance(model, DistributedDataParallel):
        raise TypeError(
            f"keep_rows_equal: model must be a DistributedDataParallel; got {type_name(model)}"
        )
    _copy_from_first_rank(_layers_of(model), model.process_group)
    return model.register_forward_pre_hook(_before_forward)
