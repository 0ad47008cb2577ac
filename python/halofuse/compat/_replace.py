"""Replacements for a program's own SSIM and for torchmetrics', each compared with the original."""

from __future__ import annotations

import functools
import inspect
import itertools
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from halofuse._base.plan import Plan
from halofuse.compat import _hooks, _measures, _updates, gaussian_splatting

_TOLERANCE = 1e-4  # Over the rounding of a float32 formula, and under any change of convention.
_SHAPES = ((2, 3, 23, 29), (3, 23, 29))
_WINDOWS = range(3, 64, 2)
_OPTIONS = {"window_size": (7,), "size_average": (True, False)}
"""What the drop-in takes, and the values to try beside the original's defaults."""


class DiffersError(Exception):
    """A function cannot be shown to be the one that would replace it."""


def _images(shape: tuple[int, ...], device: str) -> tuple[Tensor, Tensor]:
    """With dark rows, where C1 and C2 count; and, to show a clamp, rows that are opposed and values
    over 1. The program's own random numbers are left alone."""
    generator = torch.Generator().manual_seed(0)
    x, y = torch.rand((2, *shape), generator=generator, dtype=torch.float32, device="cpu")
    x, y = 1.2 * x, 0.7 * x + 0.3 * y
    y[..., -7:, :] = 1.2 - x[..., -7:, :]
    x[..., :10, :] *= 0.02
    y[..., :10, :] *= 0.05
    return x.to(device).requires_grad_(), y.to(device)


def _described(result: object) -> str:
    if not isinstance(result, Tensor):
        return f"a {type(result).__name__}"
    graph = "" if result.requires_grad else " with no gradient"
    shape = f"the shape {tuple(result.shape)} and a mean of " if result.ndim else ""
    return f"{shape}{result.detach().float().mean():.6f}{graph}"


def _compare(
    original: Callable[..., Any],
    ours: Callable[..., Any],
    images: tuple[Tensor, Tensor],
    **options: Any,
) -> Exception | None:
    """Raises if the results differ. Returns the error of either that rejects this call.

    No backward pass is run: it would start CUDA, perhaps before the program has chosen its GPU.
    """
    made = Plan.made
    with warnings.catch_warnings(), torch.enable_grad():
        warnings.simplefilter("ignore")
        try:
            theirs = original(*(image.clone() for image in images), **options)
            due = ours(*images, **options)
        except Exception as error:
            return error
        finally:
            Plan.made = made  # These calls are not the program's.
    if not (
        isinstance(theirs, Tensor)
        and (theirs.shape, theirs.requires_grad) == (due.shape, due.requires_grad)
        and torch.allclose(theirs.to(due), due, rtol=0, atol=_TOLERANCE)
    ):
        given = "".join(f", {name}={value}" for name, value in options.items())
        raise DiffersError(
            f"for images of {tuple(images[0].shape)}{given} it gives {_described(theirs)}, "
            f"where halofuse gives {_described(due)}"
        )
    return None


def check_alike(
    original: Callable[..., Any], ours: Callable[..., Any], channels: int = 3, **options: Any
) -> None:
    """On one batch of images, on the CPU."""
    batch, _, *sides = _SHAPES[0]
    if error := _compare(original, ours, _images((batch, channels, *sides), "cpu"), **options):
        raise DiffersError(f"given two images, it raises {error!r}")


def _form(image: Tensor, options: dict[str, Any]) -> tuple[int, bool]:
    return image.ndim, bool(options.get("size_average", True))


def _matching_forms(
    original: Callable[..., Any], defaults: dict[str, Any]
) -> set[tuple[int, bool]]:
    """The kinds of call that the original accepts, in all of which the drop-in agrees with it."""
    values = [dict.fromkeys((default, *_OPTIONS[name])) for name, default in defaults.items()]
    errors = []
    for device in ("cpu", "cuda"):  # Some trainers put their window on the GPU regardless.
        forms = set()
        for shape, *chosen in itertools.product(_SHAPES, *values):
            images, options = _images(shape, device), dict(zip(defaults, chosen, strict=True))
            if error := _compare(original, gaussian_splatting.ssim, images, **options):
                errors.append(error)
            else:
                forms.add(_form(images[0], options))
        if forms:
            return forms
        if not torch.cuda.is_available():
            break
    raise DiffersError(f"given two images, it raises {errors[0]!r}")


def replace_function(original: Callable[..., Any], on_unlike_call: Callable[[], None]) -> None:
    """Put Gaussian splatting's `ssim` in its place. Calls unlike those compared, as with a fork's
    `mask`, still go to the original."""
    try:
        parameters = inspect.signature(original).parameters
    except ValueError:
        raise DiffersError("it is compiled; name the Python function that calls it") from None
    names = list(parameters)
    defaults = {name: parameters[name].default for name in _OPTIONS if name in parameters}
    usual = {"window_size": 11, "size_average": True}
    defaults = {k: v if isinstance(v, int) else usual[k] for k, v in defaults.items()}
    if defaults.get("window_size", 11) not in _WINDOWS:
        raise DiffersError("halofuse needs a window_size that is odd, and from 3 to 63")
    forms = _matching_forms(original, defaults)

    @functools.wraps(original)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        given = dict(zip(names, args, strict=False), **kwargs)
        x, y = (given.pop(name, None) for name in (*names, "")[:2])
        options = {name: given.pop(name, default) for name, default in defaults.items()}
        if (
            isinstance(x, Tensor)
            and isinstance(y, Tensor)
            and len(args) <= len(names)
            and x.shape == y.shape
            and _form(x, options) in forms
            and options.get("window_size", 11) in _WINDOWS
            and all(k in parameters and v is parameters[k].default for k, v in given.items())
        ):
            return gaussian_splatting.ssim(x, y, **options)
        on_unlike_call()
        return original(*args, **kwargs)

    _hooks.rebind(original, replacement)


def replace_torchmetrics() -> None:
    """The class stays, with another `update`, so its subclasses follow and its pickles are kept."""
    from torchmetrics.functional.image import structural_similarity_index_measure as original
    from torchmetrics.image import StructuralSimilarityIndexMeasure

    ours = _measures.structural_similarity_index_measure
    for data_range in (None, 1.0):
        check_alike(original, ours, data_range=data_range)
    _hooks.rebind(original, ours)
    StructuralSimilarityIndexMeasure.update = _updates.ssim  # type: ignore[method-assign]
