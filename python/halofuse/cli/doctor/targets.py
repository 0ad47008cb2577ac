"""The back ends that are present, and how to put work on each."""

from __future__ import annotations

from typing import Any, NamedTuple

import halofuse
from halofuse.cli.doctor.reference import Array


class Target(NamedTuple):
    """`device` is PyTorch's, or None for NumPy's arrays."""

    name: str
    device: str | None
    instruction_set: str | None = None
    general_cuda: bool = False

    def put(self, array: Array) -> Any:
        if self.device is None:
            return array.copy()
        import torch

        return torch.tensor(array, device=self.device)


class Survey(NamedTuple):
    targets: list[Target]
    notes: list[str]
    faults: list[str]


def survey() -> Survey:
    found = halofuse.backends()
    sets = found.instruction_sets[::-1]
    on_arrays = [Target(f"CPU, {name}, NumPy", None, name) for name in sets]
    try:
        import torch
    except Exception as error:
        note = "Only what NumPy can reach is checked: no GPU, convolution or active-row layer."
        is_absent = isinstance(error, ModuleNotFoundError) and error.name == "torch"
        return Survey(on_arrays, [note], [] if is_absent else [f"import torch raises {error!r}"])

    targets = [on_arrays[0], *(Target(f"CPU, {name}, PyTorch", "cpu", name) for name in sets)]
    notes, faults = [f"torch {torch.__version__} is imported."], []
    name, gpus = ("HIP", found.hip) if torch.version.hip else ("CUDA", found.cuda)
    if torch.cuda.is_available() and gpus.available:
        for index in range(torch.cuda.device_count()):
            targets.append(Target(f"{name}, GPU {index}", f"cuda:{index}"))
        if not torch.version.hip:
            targets.append(Target("CUDA, GPU 0, general kernels", "cuda:0", general_cuda=True))
    elif torch.cuda.is_available():
        faults.append(f"torch has a GPU that halofuse cannot use: {gpus.detail}")
    elif gpus.available:
        notes.append(f"{name} is not checked, because torch finds no GPU.")
    if found.metal.available:
        targets.append(Target("Metal", "mps"))
    elif torch.backends.mps.is_available():
        faults.append(f"torch has a GPU that halofuse cannot use: {found.metal.detail}")
    return Survey(targets, notes, faults)
