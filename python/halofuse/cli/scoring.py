"""One pair, from its files to its scores."""

from __future__ import annotations

import math
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import halofuse
from halofuse.cli import framing, readers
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
from halofuse.cli.readers.picture import Pixels, ReadOptions
from halofuse.cli.reconcile import Choices, Comparable, Stencil, reconcile
from halofuse.cli.results import Result
from halofuse.cli.workers import Budget

# The pixels of all the images that are decoded at one time: sixteen pairs at 1080p, four at 4K.
PIXELS_AT_ONCE = 2**26


class Loaded(NamedTuple):
    images: Comparable
    mask: Pixels | None  # that hides
    mask_of_psnr: Pixels | None
    uncropped: framing.Framed

    @property
    def rank(self) -> int:
        return self.images.x.ndim - 1


class Shown(NamedTuple):
    """A pair as two flat images: itself, or one slice of a volume."""

    images: Comparable
    ssim: Pixels  # (H, W), averaged over the channels
    slice: int | None  # as the files count them, from 0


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
        paths = filter(None, [pair.a, None if self.recipe.side_by_side else pair.b, pair.mask])
        files = [(self.copies.get(path, path), str(path), self.read_options) for path in paths]
        with self.budget.share(sum(readers.pixels_in(*file) for file in files)):
            try:
                pictures = [readers.read(*file) for file in files]
                mask = pictures.pop() if pair.mask else None
                a, b = framing.halves(*pictures) if self.recipe.side_by_side else pictures
                whole = framing.framed(a, b, mask, self.recipe)
                yield self._prepared(whole, self.recipe.crop, self.choices)
            except MemoryError:
                raise PairError("the pair does not fit in memory") from None

    def shown(self, loaded: Loaded, chosen: int | None = None) -> Shown:
        """A volume's slice is the `chosen` one, or its worst. A border that the score leaves out is
        filled by reflection."""
        (x, y, white), options = loaded.images, self._ssim_options(loaded)
        if options["padding"] == "valid":
            options["padding"] = "reflect"
        planes = halofuse.ssim(x, y, reduction="none", **options)
        # NumPy's mean is slow along a short last axis.
        ssim: Pixels = np.einsum("...c->...", planes) / planes.shape[-1]
        ssim = ssim if loaded.mask is None else np.where(loaded.mask > 0, ssim, 1)
        if loaded.rank == 2:
            return Shown(loaded.images, ssim, None)
        # Windows span the depth, so a fault in one slice lowers those beside it nearly as much.
        worst = int(ssim.mean(axis=(1, 2), dtype=np.float64).argmin())
        index = worst if chosen is None else min(chosen - self.recipe.crop, len(x) - 1)
        return Shown(Comparable(x[index], y[index], white), ssim[index], index + self.recipe.crop)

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

    def _prepared(self, whole: framing.Framed, border: int, choices: Choices) -> Loaded:
        a, b, mask = whole.cropped(border)
        convention, mode = self.recipe.convention, self.recipe.mask_mode
        if len(a.size) > 2 and not convention.has_volumes:
            raise PairError(f"{convention.source} scores no volumes; choose another --like")
        weights = framing.weights(mask) if mask else None
        if weights is not None and mode != "hide":
            images = reconcile(a, b, choices, Stencil(weights, background=float(mode == "dtu")))
            return Loaded(images, None, weights == 1 if mode == "dtu" else None, whole)
        images = reconcile(a, b, choices, None)
        if convention.measures_range and images.x.dtype.kind == "u":
            # To the kernels, a range of 1 beside integers is a slip. Here it may be the measure.
            images = Comparable(*images.in_unit_range(), 1.0)
        return Loaded(images, weights, weights, whole)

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
            "k2": convention.k2(loaded.rank),
            "mask": loaded.mask,
            "channel_axis": -1,
            "spatial_dims": loaded.rank,
        }

    def _distance(self, lpips: Lpips, whole: framing.Framed) -> float:
        """In colour, whatever the other metrics score."""
        border = self.recipe.crop * self.recipe.convention.crops_for_lpips
        loaded = self._prepared(whole, border, replace(self.choices, channels="rgb"))
        return lpips(*loaded.images.in_unit_range(), loaded.mask)

    def _measure(self, pair: Pair, loaded: Loaded) -> Result:
        (x, y, white), mask, mask_of_psnr, whole = loaded
        convention, size, notes = self.recipe.convention, x.shape[:-1], []
        plain: dict[str, Any] = {"data_range": white, "channel_axis": -1}
        ssim = partial(halofuse.ssim, x, y, **self._ssim_options(loaded))
        ms_ssim = partial(halofuse.ms_ssim, x, y, mask=mask, **plain)
        psnr = partial(halofuse.psnr, x, y, mask=mask_of_psnr, spatial_dims=loaded.rank, **plain)
        # Each with its least side, its mask, and the border on which it centres no window.
        operators: list[tuple[Metric, int, Pixels | None, int, Callable[[], Any]]] = [
            (SSIM, convention.least_side, mask, convention.border, ssim),
            (MS_SSIM, MS_SSIM_LEAST_SIDE, mask, MS_SSIM_LEAST_SIDE // 2, ms_ssim),
            (PSNR, 1, mask_of_psnr, 0, psnr),
        ]
        if self.lpips and self.recipe.network:
            distance = partial(self._distance, self.lpips, whole)
            operators.append((LPIPS, LPIPS_LEAST_SIDES[self.recipe.network], None, 0, distance))
        scores = {}
        for metric, least_side, kept, border, operator in operators:
            inside = tuple(slice(border, side - border) for side in size)
            if loaded.rank > 2 and metric not in (SSIM, PSNR):
                notes.append(f"a volume, which has SSIM in three dimensions and no {metric.title}")
            elif min(size) < least_side:
                notes.append(f"too small for {metric.title}, which needs {least_side} a side")
            elif kept is not None and not kept[inside].any():
                pixels = "only pixels near the edges" if border else "no pixel in full"
                notes.append(f"no {metric.title}: the mask keeps {pixels}")
            elif math.isnan(value := float(operator())) or value == -math.inf:
                raise PairError("its values are too far past --data-range to be scored")
            else:
                scores[metric] = value
        return Result(pair, scores, x.shape, tuple(notes))

    def _write_map(self, path: Path, loaded: Loaded) -> str | None:
        from halofuse.cli import heat  # Only outputs with pictures need Pillow in this process.

        try:
            write_whole(path, heat.as_png(heat.painted(self.shown(loaded).ssim)))
        except OSError as error:
            return f"cannot write {path}: {reason(error)}"
        return None
