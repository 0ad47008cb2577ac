"""Which parameters hold a linear layer's rows, and whether one row can move without the others."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.utils import parametrizations
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm


def parameters_of(layer: torch.nn.Linear) -> dict[str, Tensor]:
    """The layer's own, and those from which a parametrization computes its weight or its bias."""
    found: dict[str, Tensor] = {n: p for n, p in layer._parameters.items() if p is not None}
    if (parametrized := layer._modules.get("parametrizations")) is not None:
        found.update(parametrized.named_parameters())
    return found


def is_distributed(tensor: Tensor) -> bool:
    """Whether this is a DTensor, asked without importing its module, which is slow to load."""
    return hasattr(tensor, "device_mesh")


def is_sharded(layer: torch.nn.Linear) -> bool:
    """FSDP 2 and tensor parallelism leave DTensors; FSDP 1 leaves flat slices, or nothing."""
    parameters = parameters_of(layer).values()
    is_flat = getattr(layer, "_is_fsdp_managed_module", False) and not any(
        parameter.ndim == 2 for parameter in parameters
    )
    return is_flat or any(map(is_distributed, parameters))


def what_couples_rows(layer: torch.nn.Linear) -> str | None:
    """What may make a row of the layer depend on more than the same row of its parameters."""
    hooks = layer._forward_pre_hooks.values()
    steps: list[object] = [hook for hook in hooks if isinstance(hook, WeightNorm | SpectralNorm)]
    if (parametrized := layer._modules.get("parametrizations")) is not None:
        steps += [step for chain in parametrized.children() for step in chain.children()]
    for step in steps:
        if not (isinstance(step, WeightNorm | parametrizations._WeightNorm) and step.dim == 0):
            return f"the parametrization {type(step).__name__.lstrip('_')}"
    for name, parameter in parameters_of(layer).items():
        if parameter.shape[:1] != (layer.out_features,):
            return f"the parameter {name}, of the shape {tuple(parameter.shape)}"
    return None
