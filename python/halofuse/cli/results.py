"""The scores of each pair, their means, and the thresholds that they must reach."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from halofuse.cli.conventions import METRICS, PSNR, Metric, Recipe
from halofuse.cli.errors import Status
from halofuse.cli.pairing import Pair
from halofuse.cli.text import first_few

Scores = Mapping[Metric, float]
"""A metric is absent if the image is too small for it."""


@dataclass(frozen=True, slots=True)
class Result:
    pair: Pair
    scores: Scores = field(default_factory=dict)
    shape: tuple[int, ...] | None = None  # (H, W, C) or (D, H, W, C), as scored
    notes: tuple[str, ...] = ()
    error: str | None = None
    map_error: str | None = None
    is_bug: bool = False

    @property
    def pixels(self) -> int:
        return math.prod(self.shape[:-1]) if self.shape else 0

    @property
    def status(self) -> Status:
        if self.error is not None:
            return Status.BUG if self.is_bug else Status.NOT_SCORED
        return Status.OK if self.map_error is None else Status.NOT_WRITTEN


class Threshold(NamedTuple):
    metric: Metric
    least: float
    of_mean: bool

    def shortfall(self, scores: Scores) -> str | None:
        value, title = scores.get(self.metric), self.metric.title
        if value is None:
            return f"no {title} to hold to {self.least}"
        if value >= self.least:
            return None
        # Rounding must not make it read as if it had passed.
        shown = self.metric.format(value)
        return f"{title} {shown if float(shown) < self.least else value} is under {self.least}"


@dataclass(frozen=True)
class Comparison:
    a: Path
    b: Path
    recipe: Recipe
    results: Sequence[Result]
    thresholds: Sequence[Threshold] = ()
    by_folder: bool = False

    @cached_property
    def folders(self) -> dict[str, Comparison]:
        """The part within each first-level folder."""
        parts: dict[str, list[Result]] = {}
        for result in self.results:
            parts.setdefault(result.pair.folder, []).append(result)
        return {name: replace(self, results=part, by_folder=False) for name, part in parts.items()}

    def scored(self) -> list[Result]:
        return [result for result in self.results if result.error is None]

    def errors(self) -> list[tuple[str, str]]:
        """The name of each pair that has no score, and why."""
        return [(result.pair.name, result.error) for result in self.results if result.error]

    def values(self, metric: Metric) -> list[float]:
        return [result.scores[metric] for result in self.results if metric in result.scores]

    def means(self) -> Scores:
        """Of the pairs, or folders, with each score. An identical pair makes PSNR's infinite."""
        rows = (
            [folder.means() for folder in self.folders.values()]
            if self.by_folder
            else [result.scores for result in self.results]
        )
        columns = {m: [row[m] for row in rows if m in row] for m in self.recipe.metrics}
        return {metric: statistics.fmean(values) for metric, values in columns.items() if values}

    def finite_means(self) -> Scores:
        """For thresholds, which an infinite mean would pass however bad the other pairs were."""
        differing = [result for result in self.results if result.scores.get(PSNR) != math.inf]
        psnr = replace(self, results=differing).means().get(PSNR)
        return self.means() if psnr is None else {**self.means(), PSNR: psnr}

    def shortfalls(self) -> Iterator[tuple[str, str]]:
        """The name of each pair, or "mean", that misses a threshold, and by what."""
        rows = [(result.pair.name, result.scores, False) for result in self.scored()]
        for name, scores, is_mean in [*rows, ("mean", self.finite_means(), True)] if rows else []:
            for threshold in self.thresholds:
                if threshold.of_mean == is_mean and (shortfall := threshold.shortfall(scores)):
                    yield name, shortfall

    def notes(self) -> list[tuple[str, str]]:
        """Each distinct note, after the first few pairs that it concerns."""
        names: dict[str, list[str]] = {}
        for result in self.results:
            for note in result.notes:
                names.setdefault(note, []).append(result.pair.name)
        if (others := self.finite_means().get(PSNR)) != self.means().get(PSNR):
            note = f"identical, so the mean PSNR is infinite; the others' is {PSNR.format(others)}"
            names[note] = [r.pair.name for r in self.results if r.scores.get(PSNR) == math.inf]
        return [(first_few(each), note) for note, each in names.items()]


def worst_first(results: Sequence[Result]) -> list[Result]:
    """By SSIM, and where that is equal or absent by the next metric."""
    return sorted(results, key=lambda r: [r.scores.get(metric, math.inf) for metric in METRICS])
