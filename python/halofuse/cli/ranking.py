"""Several methods' means as the tables of a paper, with the best of each column found."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from halofuse.cli.conventions import PSNR, Metric, Recipe
from halofuse.cli.listing import natural
from halofuse.cli.results import Comparison

PARTIAL = "Some views have no score, so this mean is not compared with the others."


class Cell(NamedTuple):
    value: float | None
    text: str  # as papers round it
    is_partial: bool
    is_best: bool = False


class Column(NamedTuple):
    title: str
    cells: list[Cell]  # one for each method
    arrow: str = ""


class Grid(NamedTuple):
    title: str
    columns: list[Column]
    arrow: str = ""


def _arrow(metric: Metric) -> str:
    return "↓" if metric.is_distance else "↑"


def _rounded(metric: Metric, value: float | None) -> str:
    return "n/a" if value is None else f"{value:.{2 if metric == PSNR else 4}f}"


@dataclass(frozen=True)
class Ranking:
    recipe: Recipe
    methods: Mapping[str, Comparison]  # by name; each has its means by folder
    metrics: Sequence[Metric]

    @cached_property
    def views(self) -> dict[str, int]:
        """How many each scene has. A stray image, which has no truth, is not one of them."""
        counts: dict[str, int] = {}
        for comparison in self.methods.values():
            for scene, part in comparison.folders.items():
                if count := sum(bool(r.pair.b or not r.pair.a) for r in part.results):
                    counts[scene] = max(count, counts.get(scene, 0))
        return {scene: counts[scene] for scene in sorted(counts, key=natural)}

    def _cell(self, comparison: Comparison, metric: Metric, scene: str | None) -> Cell:
        folders = comparison.folders
        part = comparison if scene is None else folders.get(scene)
        value = None if part is None else part.means().get(metric)
        is_whole = all(
            each in folders and len(folders[each].values(metric)) == self.views[each]
            for each in (self.views if scene is None else [scene])
        )
        return Cell(value, _rounded(metric, value), value is not None and not is_whole)

    def cells(self, metric: Metric, scene: str | None = None) -> list[Cell]:
        """Of a scene, or of their mean. Those that are shown as equal share the mark."""
        cells = [self._cell(comparison, metric, scene) for comparison in self.methods.values()]
        rivals = [cell for cell in cells if cell.value is not None and not cell.is_partial]
        if len(rivals) < 2:
            return cells
        best = (min if metric.is_distance else max)((cell.text for cell in rivals), key=float)
        return [cell._replace(is_best=cell.text == best and not cell.is_partial) for cell in cells]

    def grids(self) -> Iterator[Grid]:
        """The means, and then each metric by scene."""
        scenes = list(self.views)
        title = f"Mean of {len(scenes)} scenes" if len(scenes) > 1 else "Mean of all views"
        yield Grid(title, [Column(m.title, self.cells(m), _arrow(m)) for m in self.metrics])
        for metric in self.metrics if len(scenes) > 1 else ():
            columns = [Column(scene, self.cells(metric, scene)) for scene in scenes]
            yield Grid(metric.title, [*columns, Column("Mean", self.cells(metric))], _arrow(metric))

    def has_partial(self) -> bool:
        return any(c.is_partial for grid in self.grids() for col in grid.columns for c in col.cells)

    def descriptions(self) -> dict[str, str]:
        hidden = {metric.title for metric in self.recipe.metrics if metric not in self.metrics}
        return {key: text for key, text in self.recipe.descriptions().items() if key not in hidden}
