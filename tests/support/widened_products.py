"""A pytest plugin that makes PyTorch's half-precision products on a GPU in float32.

CUDA 13.0's racecheck crashes in cuBLAS's half-precision kernels on Hopper if it is told to skip
them, even in a program that has only PyTorch, and reports a hazard in them if it is not.
"""

import pytest
import torch
import torch.nn.functional as F


def _widened(product):
    def widened(*operands, **options):
        first = operands[0]
        if not (first.is_cuda and first.element_size() == 2):
            return product(*operands, **options)
        result = product(*(t if t is None else t.float() for t in operands)).to(first.dtype)
        return options["out"].copy_(result) if "out" in options else result

    return widened


@pytest.fixture(autouse=True)
def _products_in_float32(monkeypatch):
    monkeypatch.setattr(F, "linear", _widened(F.linear))
    monkeypatch.setattr(torch, "mm", _widened(torch.mm))
