"""The back ends that the suite runs on: each instruction set, CUDA tuned and general, and Metal.

HALOFUSE_TEST_BACKENDS names some of them, between commas; `cpu` and `cuda` stand for all of theirs.
A back end that is named must be present, so a GPU run cannot pass by skipping.
"""

import contextlib
import os
from dataclasses import dataclass

import pytest
import torch

import halofuse
from support import emulator, metal_executor
from support.host import cpu_tensors_on_cuda


@dataclass(frozen=True)
class Backend:
    name: str
    device: str

    @property
    def is_metal(self):
        return self.name.startswith("metal")

    @property
    def is_emulated(self):
        """Emulation is thousands of times slower than a GPU, so it gets small sizes."""
        return self.name in ("metal-executor", "cuda-emulated")

    def activate(self):
        if self.is_emulated:
            emulator.clang()
        if self.name == "metal-executor":
            return metal_executor.installed()
        if self.name == "cuda-emulated":
            return cpu_tensors_on_cuda()
        if self.name.startswith("cpu-"):
            return halofuse.force_kernels(instruction_set=self.name.removeprefix("cpu-"))
        if self.name == "cuda-general":
            return halofuse.force_kernels(general_cuda=True)
        return contextlib.nullcontext()

    def put(self, tensor):
        """A copy on the device with the very same strides and storage offset."""
        if tensor is None:
            return None
        if self.is_metal and tensor.dtype is torch.float64:
            pytest.skip("Metal has no float64")
        whole = torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage())
        copy = whole.to(self.device, copy=True)
        return copy.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _present():
    os.environ["HALOFUSE_CACHE_DIR"] = str(emulator.CACHE.parent / "kernel-cache")  # not the user's
    emulates_cuda = not torch.cuda.is_available() and emulator.is_supported()
    if emulates_cuda:
        os.environ.update(emulator.environment() | os.environ)
    status = halofuse.backends()
    found = [Backend(f"cpu-{name}", "cpu") for name in reversed(status.instruction_sets)]
    if emulates_cuda:
        found.append(Backend("cuda-emulated", "cpu"))
    elif torch.cuda.is_available():
        found += [Backend("cuda-tuned", "cuda"), Backend("cuda-general", "cuda")]
    if status.metal.available:
        found.append(Backend("metal", "mps"))
    elif emulator.is_supported():
        found.append(Backend("metal-executor", "cpu"))
    return found


def _selected():
    present = _present()
    names = os.environ.get("HALOFUSE_TEST_BACKENDS")
    if not names:
        return present
    selected = []
    for name in names.split(","):
        matches = [backend for backend in present if f"{backend.name}-".startswith(f"{name}-")]
        if not matches:
            raise RuntimeError(f"no back end {name!r} among {[b.name for b in present]}")
        selected += matches
    return selected


BACKENDS = _selected()
