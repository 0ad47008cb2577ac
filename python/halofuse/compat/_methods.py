"""Puts the drop-ins' methods in MONAI's and VoxelMorph's own classes.

The classes stay, so their subclasses follow and their pickles do not need halofuse. Forks and other
releases change the formulas, so each method is first compared with the one that it would replace.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from halofuse.compat import _correlation, _monai, _replace, voxelmorph


def _neurite_scores(self: Any, tensor1: Tensor, tensor2: Tensor) -> Any:
    """Since its release 0.3, VoxelMorph leaves its NCC to neurite."""
    _correlation.check_pair("NCC", None, tensor1=tensor1, tensor2=tensor2)
    boxes = _correlation.boxes("NCC", "window_size", self.window_size, tensor1)
    eps = _correlation.checked_constant("NCC", "eps", self.eps)
    scores = _correlation.scores(
        "NCC", tensor1, tensor2, boxes, denominator=eps, reduction="channel"
    )
    if self.reduction is None:
        return scores
    reduce = importlib.import_module("neurite.nn.functional").reduce
    return reduce(scores, self.reduction, dim=self.reduction_dim, keepdims=self.keepdims)


class _Method(NamedTuple):
    name: str
    ours: Callable[..., Any]
    options: dict[str, Any]
    """For the instance that the two are compared on."""


_METHODS = {
    "monai.losses.image_dissimilarity.LocalNormalizedCrossCorrelationLoss": _Method(
        "forward",
        _monai.correlation_loss,
        {"spatial_dims": 2, "kernel_size": 5, "smooth_nr": 1e-5, "smooth_dr": 1e-2},
    ),
    "monai.metrics.regression.SSIMMetric": _Method(
        "_compute_metric", _monai.ssim_metric, {"spatial_dims": 2}
    ),
    "monai.metrics.regression.MultiScaleSSIMMetric": _Method(
        "_compute_metric",
        _monai.ms_ssim_metric,
        {"spatial_dims": 2, "kernel_size": 5, "weights": (0.3, 0.7)},
    ),
    "voxelmorph.torch.losses.NCC": _Method("loss", voxelmorph.NCC.loss, {}),
    "neurite.nn.modules.NCC": _Method("forward", _neurite_scores, {}),
}

replaced: list[str] = []
"""The full names of the classes so far."""


class _WithoutMoves(TorchFunctionMode):
    """VoxelMorph sends its window to a GPU, which may be missing or not yet chosen."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.cuda or (func is Tensor.to and str(args[-1]).startswith("cuda")):
            return args[0]
        return func(*args, **kwargs or {})


def _replace_method(owner: type, method: _Method) -> None:
    original = getattr(owner, method.name)
    if getattr(original, "is_drop_in", False):
        return

    def theirs(x: Tensor, y: Tensor) -> Any:
        with _WithoutMoves():
            return original(owner(**method.options), x, y)

    def ours(x: Tensor, y: Tensor) -> Any:
        return method.ours(owner(**method.options), x, y)

    if list(inspect.signature(original).parameters) != list(
        inspect.signature(method.ours).parameters
    ):
        raise _replace.DiffersError(f"its {method.name} has other arguments")
    with torch.device("cpu"), torch.inference_mode(False):
        _replace.check_alike(theirs, ours, channels=1)

    @functools.wraps(original)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        try:
            return method.ours(*args, **kwargs)
        except _correlation.TooWideError:
            return original(*args, **kwargs)

    vars(replacement)["is_drop_in"] = True
    setattr(owner, method.name, replacement)


def replace_in(module: ModuleType) -> None:
    for path, method in _METHODS.items():
        home, _, name = path.rpartition(".")
        if home == module.__name__ and hasattr(getattr(module, name, None), method.name):
            try:
                _replace_method(getattr(module, name), method)
                replaced.append(path)
            except _replace.DiffersError as error:
                warnings.warn(f"install: {path} is left as it is: {error}", stacklevel=2)
