"""One pair, from its files to its scores."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

import halofuse
from halofuse.cli import heat
from halofuse.cli.conventions import MS_SSIM, MS_SSIM_LEAST_SIDE, PSNR, SSIM, Convention, Metric
from halofuse.cli.errors import PairError, reason
from halofuse.cli.outputs import write_whole
from halofuse.cli.pairing import Pair
from halofuse.cli.readers import open_picture
from halofuse.cli.readers.picture import Pixels, ReadOptions
from halofuse.cli.reconcile import Choices, Comparable, reconcile
from halofuse.cli.results import Result
from halofuse.cli.workers import Budget

# The pixels of all the images that are decoded at one time: sixteen pairs at 1080p, four at 4K.
PIXELS_AT_ONCE = 2**26


@dataclass(frozen=True)
class Scorer:
    convention: Convention
    read_options: ReadOptions
    choices: Choices
    maps: Mapping[Pair, Path]
    budget: Budget = field(default_factory=lambda: Budget(PIXELS_AT_ONCE))

    @contextmanager
    def loaded(self, pair: Pair) -> Iterator[Comparable]:
        """The pair's arrays, which count against the budget until the block ends."""
        if pair.a is None or pair.b is None:
            raise PairError(pair.error)
        with ExitStack() as files:
            a, b = (open_picture(path, self.read_options, files) for path in (pair.a, pair.b))
            with self.budget.share(a.pixels + b.pixels):
                try:
                    images = reconcile(a.decode(), b.decode(), self.choices)
                    files.close()
                    yield images
                except MemoryError:
                    raise PairError("the pair does not fit in memory") from None

    def ssim_map(self, images: Comparable) -> Pixels:
        """(H, W), averaged over the channels. A border that the score leaves out is reflected."""
        options = self._ssim_options(images)
        if options["padding"] == "valid":
            options["padding"] = "reflect"
        planes = halofuse.ssim(images.x, images.y, reduction="none", **options)
        # NumPy's mean is slow along a short last axis.
        mean: Pixels = np.einsum("hwc->hw", planes) / planes.shape[2]
        return mean

    def score(self, pair: Pair) -> Result:
        try:
            with self.loaded(pair) as images:
                result = self._measure(pair, images)
                if pair in self.maps and SSIM in result.scores:
                    return replace(result, map_error=self._write_map(self.maps[pair], images))
                return result
        except PairError as error:
            return Result(pair, error=str(error))

    def _ssim_options(self, images: Comparable) -> dict[str, Any]:
        convention, data_range = self.convention, images.white
        if convention.measures_range:
            # Two flat images span nothing, and keep their nominal range.
            spans = (float(image.max()) - float(image.min()) for image in (images.x, images.y))
            data_range = max(spans) or data_range
        return {
            "data_range": data_range,
            "padding": convention.padding,
            "window": convention.window,
            "sigma": convention.sigma,
            "k2": convention.k2,
            "channel_axis": -1,
        }

    def _measure(self, pair: Pair, images: Comparable) -> Result:
        x, y, white, notes = images
        defaults = {"data_range": white, "channel_axis": -1}
        operators: list[tuple[Metric, int, Callable[..., Pixels], dict[str, Any]]] = [
            (SSIM, self.convention.least_side, halofuse.ssim, self._ssim_options(images)),
            (MS_SSIM, MS_SSIM_LEAST_SIDE, halofuse.ms_ssim, defaults),
            (PSNR, 1, halofuse.psnr, defaults),
        ]
        scores = {}
        for metric, least_side, operator, options in operators:
            if min(x.shape[:2]) < least_side:
                notes = [*notes, f"too small for {metric.title}, which needs {least_side} a side"]
                continue
            value = float(operator(x, y, **options))
            if math.isnan(value) or value == -math.inf:
                raise PairError("its values are too far past --data-range to be scored")
            scores[metric] = value
        return Result(pair, scores, x.shape, tuple(notes))

    def _write_map(self, path: Path, images: Comparable) -> str | None:
        try:
            write_whole(path, heat.as_png(heat.painted(self.ssim_map(images))))
        except OSError as error:
            return f"cannot write {path}: {reason(error)}"
        return None
