"""How a loss module holds its options, each of which is an attribute."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from halofuse import _migrations
from halofuse._base import arguments
from halofuse._base.operators import COLOURS

_TENSORS = ("pixel_weight", "mask", "data_range", *COLOURS)
_SEQUENCES = ("window", "sigma", "weights", "halve", "clamp", "multiscale")
# Options are tried on a batch of no images, whose sides are long enough for any window.
_TRIAL_SIDE = 10**6


def _given(**options: Any) -> dict[str, Any]:
    return {
        key: value for key, value in options.items() if value is not None and value is not False
    }


def _is_default(value: object, default: object) -> bool:
    return type(value) is type(default) and value == default


class Loss(torch.nn.Module):
    """Options that are tensors become buffers, to move with the module, but are not saved. One that
    is a parameter stays one. The rest, if they were set, are in `options`."""

    _defaults: ClassVar[Mapping[str, object]]  # Of every option.
    _version = 2  # Of the state dict.
    _is_from_0_1 = False  # Whether that release pickled it, so that it must compute as it did.

    def __init__(self, **options: object) -> None:
        super().__init__()
        self.options: dict[str, Any] = {}
        self._pickle_version = 2
        defaults = self._defaults
        self._set({k: value for k, value in options.items() if not _is_default(value, defaults[k])})

    def _loss(self, x: Any, y: Any, options: dict[str, Any]) -> Any:
        raise NotImplementedError

    def _run(self, x: Tensor, y: Tensor, **of_call: Any) -> Any:
        options = {**self.options, **self._buffers, **_given(**of_call)}
        for key in _TENSORS if self._parameters else ():
            if key in self._parameters and key in self._defaults:
                options.setdefault(key, self._parameters[key])
        if self._is_from_0_1 and "float" in f"{x.dtype} {y.dtype}":
            options.setdefault("data_range", 1.0)
        try:
            return self._loss(x, y, options)
        except (TypeError, ValueError) as error:
            arguments.rename_error(error, type(self).__name__)
            raise

    def _check(self, options: Mapping[str, Any]) -> None:
        """All that does not depend on the images, as `channel_axis` and tensors' shapes do."""
        trial = {key: value for key, value in options.items() if not isinstance(value, np.ndarray)}
        if (axis := trial.pop("channel_axis", None)) is not None:
            arguments.integer(type(self).__name__, "channel_axis", axis)
        lists = [trial[key] for key in COLOURS if isinstance(trial.get(key), (tuple, list))]
        channels, rank = max([1, *map(len, lists)]), 3 if trial.get("spatial_dims") == 3 else 2
        nothing = np.empty((0, channels, *[_TRIAL_SIDE // channels] * rank))
        if "background" in trial:
            trial["alpha"] = nothing
        if trial.get("adjust_luminance"):
            trial["adjusted"] = nothing
        with arguments.errors_named(type(self).__name__):
            self._loss(nothing, nothing, trial)

    def _set(self, changes: Mapping[str, Any]) -> None:
        """Changes nothing unless the options will be sound."""
        options, tensors = dict(self.options), {}
        for key, value in changes.items():
            options[key] = value
            if key in _SEQUENCES and arguments.is_sequence(value):
                options[key] = arguments.elements_of(type(self).__name__, key, value)
            elif key in _TENSORS and isinstance(value, Tensor):
                tensors[key] = options.pop(key)
            elif key in ("return_map", "adjust_luminance", *_TENSORS) and not _given(value=value):
                del options[key]
        if not torch.compiler.is_dynamo_compiling():
            self._check(options)
        self.options = options
        for key in changes:
            self._parameters.pop(key, None)
            self._buffers.pop(key, None)
        for key, tensor in tensors.items():
            if isinstance(tensor, torch.nn.Parameter):
                self._parameters[key] = tensor
            else:
                self._buffers[key] = tensor
                self._non_persistent_buffers_set.add(key)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._defaults:
            self._set({name: value})
        else:
            super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        if name not in self._defaults or name in self._parameters or name in self._buffers:
            return super().__getattr__(name)
        return self.options.get(name, self._defaults[name])

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(_migrations.pickled_loss(type(self).__name__, state, self._defaults))

    def _load_from_state_dict(
        self, state: dict[str, Any], prefix: str, metadata: dict[str, Any], *others: Any
    ) -> None:
        _migrations.complete_loss_state(state, prefix, metadata, self._parameters)
        super()._load_from_state_dict(state, prefix, metadata, *others)

    def _apply(self, *positional: Any, **keywords: Any) -> Any:
        """`half()` is for weights and activations: a range of 65535 would become infinite."""
        before = dict(self.named_buffers(recurse=False, remove_duplicate=False))
        super()._apply(*positional, **keywords)
        for name, option in before.items():
            cast = getattr(self, name)
            if cast.dtype is not option.dtype and cast.itemsize < 4:
                self._buffers[name] = option.to(cast.device)
        return self

    def extra_repr(self) -> str:
        return ", ".join(f"{key}={value!r}" for key, value in self.options.items())
