"""One pair, from its files to its scores."""

from __future__ import annotations

import math
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import halofuse
from halofuse.cli import framing, heat
from halofuse.cli.conventions import (
    LPIPS,
    LPIPS_LEAST_SIDES,
    MS_SSIM,
    MS_SSIM_LEAST_SIDE,
    PSNR,
    SSIM,
    Metric,
    Recipe,
)
from halofuse.cli.errors import PairError, reason
from halofuse.cli.outputs import write_whole
from halofuse.cli.pairing import Pair
from halofuse.cli.perceptual import Lpips
from halofuse.cli.readers import open_picture
from halofuse.cli.readers.picture import Pixels, ReadOptions
from halofuse.cli.reconcile import Choices, Comparable, reconcile
from halofuse.cli.results import Result
from halofuse.cli.workers import Budget

# The pixels of all the images that are decoded at one time: sixteen pairs at 1080p, four at 4K.
PIXELS_AT_ONCE = 2**26


class Loaded(NamedTuple):
    images: Comparable
    mask: Pixels | None
    uncropped: framing.Framed


@dataclass(frozen=True)
class Scorer:
    recipe: Recipe
    read_options: ReadOptions
    choices: Choices
    lpips: Lpips | None
    maps: Mapping[Pair, Path]
    copies: Mapping[Path, Path]  # of the inputs that are pipes
    budget: Budget = field(default_factory=lambda: Budget(PIXELS_AT_ONCE))

    @contextmanager
    def loaded(self, pair: Pair) -> Iterator[Loaded]:
        """The pair's arrays, which count against the budget until the block ends."""
        if pair.error or pair.a is None or pair.b is None:
            raise PairError(pair.error)
        with ExitStack() as files:
            paths = [pair.a] + [pair.b] * (not self.recipe.side_by_side) + [pair.mask]
            headers = [
                open_picture(self.copies.get(path, path), str(path), self.read_options, files)
                for path in paths
                if path
            ]
            with self.budget.share(sum(header.pixels for header in headers)):
                try:
                    pictures = [headers.pop(0).decode() for _ in range(len(headers))]
                    files.close()
                    mask = pictures.pop() if pair.mask else None
                    a, b = framing.halves(*pictures) if self.recipe.side_by_side else pictures
                    whole = framing.framed(a, b, mask, self.recipe)
                    yield Loaded(*self._arrays(whole, self.recipe.crop, self.choices), whole)
                except MemoryError:
                    raise PairError("the pair does not fit in memory") from None

    def ssim_map(self, loaded: Loaded) -> Pixels:
        """(H, W), averaged over the channels. A border that the score leaves out is reflected."""
        images, options = loaded.images, self._ssim_options(loaded)
        if options["padding"] == "valid":
            options["padding"] = "reflect"
        planes = halofuse.ssim(images.x, images.y, reduction="none", **options)
        # NumPy's mean is slow along a short last axis.
        mean: Pixels = np.einsum("hwc->hw", planes) / planes.shape[2]
        return mean if loaded.mask is None else np.where(loaded.mask > 0, mean, 1)

    def score(self, pair: Pair) -> Result:
        try:
            with self.loaded(pair) as loaded:
                result = self._measure(pair, loaded)
                if pair in self.maps and SSIM in result.scores:
                    return replace(result, map_error=self._write_map(self.maps[pair], loaded))
                return result
        except PairError as error:
            return Result(pair, error=str(error))
        except Exception as error:  # Even a bug leaves the other pairs their results.
            traceback.print_exc()
            return Result(pair, error=f"a bug in halofuse: {reason(error)}", is_bug=True)

    @staticmethod
    def _arrays(
        whole: framing.Framed, border: int, choices: Choices
    ) -> tuple[Comparable, Pixels | None]:
        a, b, mask, _ = whole.cropped(border)
        return reconcile(a, b, choices), framing.weights(mask) if mask else None

    def _ssim_options(self, loaded: Loaded) -> dict[str, Any]:
        convention, images = self.recipe.convention, loaded.images
        data_range = images.white
        if convention.measures_range:
            # Two flat images span nothing, and keep their nominal range.
            counted = ... if loaded.mask is None else loaded.mask > 0
            seen = (images.x[counted], images.y[counted])
            data_range = max(float(each.max()) - float(each.min()) for each in seen) or data_range
        return {
            "data_range": data_range,
            "padding": convention.padding,
            "window": convention.window,
            "sigma": convention.sigma,
            "k2": convention.k2,
            "mask": loaded.mask,
            "channel_axis": -1,
        }

    def _distance(self, lpips: Lpips, whole: framing.Framed) -> float:
        """In colour, whatever the other metrics score."""
        border = self.recipe.crop * self.recipe.convention.crops_for_lpips
        images, mask = self._arrays(whole, border, replace(self.choices, channels="rgb"))
        return lpips(*images.in_unit_range(), mask)

    def _measure(self, pair: Pair, loaded: Loaded) -> Result:
        (x, y, white, notes), mask, whole = loaded
        convention, notes = self.recipe.convention, [*whole.notes, *notes]
        plain: dict[str, Any] = {"data_range": white, "mask": mask, "channel_axis": -1}
        ssim = partial(halofuse.ssim, x, y, **self._ssim_options(loaded))
        ms_ssim = partial(halofuse.ms_ssim, x, y, **plain)
        # Each with its least side, and the border on which it centres no window.
        operators: list[tuple[Metric, int, int, Callable[[], Any]]] = [
            (SSIM, convention.least_side, convention.border, ssim),
            (MS_SSIM, MS_SSIM_LEAST_SIDE, MS_SSIM_LEAST_SIDE // 2, ms_ssim),
            (PSNR, 1, 0, partial(halofuse.psnr, x, y, **plain)),
        ]
        if self.lpips and self.recipe.network:
            distance = partial(self._distance, self.lpips, whole)
            operators.append((LPIPS, LPIPS_LEAST_SIDES[self.recipe.network], 0, distance))
        scores = {}
        for metric, least_side, border, operator in operators:
            if min(x.shape[:2]) < least_side:
                notes.append(f"too small for {metric.title}, which needs {least_side} a side")
            elif mask is not None and border and not mask[border:-border, border:-border].any():
                notes.append(f"no {metric.title}: the mask keeps only pixels near the edges")
            elif math.isnan(value := float(operator())) or value == -math.inf:
                raise PairError("its values are too far past --data-range to be scored")
            else:
                scores[metric] = value
        return Result(pair, scores, x.shape, tuple(notes))

    def _write_map(self, path: Path, loaded: Loaded) -> str | None:
        try:
            write_whole(path, heat.as_png(heat.painted(self.ssim_map(loaded))))
        except OSError as error:
            return f"cannot write {path}: {reason(error)}"
        return None
