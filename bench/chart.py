"""Draw the README's chart from what `python -m bench ssim --json FILE` wrote."""

from __future__ import annotations

import argparse
import json
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

TABLE = "SSIM, value and gradient"
CLOCKS = {"wall µs": "wall time of\nan eager loop", "GPU µs": "GPU time"}


def _draw_panel(panel: Axes, rows: list[dict[str, Any]], clock: str) -> None:
    """A bar for each library: its speed beside the fastest."""
    least = min(row[clock] for row in rows)
    bars = panel.barh(
        [row["library"] for row in rows],
        [least / row[clock] for row in rows],
        color=["#0b6bcb" if row["library"] == "halofuse" else "#a8b0ba" for row in rows],
    )
    panel.bar_label(bars, [f"{row[clock]:.0f} µs" for row in rows], padding=3)
    panel.set(xlim=(0, 1.45), xticks=[])
    panel.spines[["top", "right", "bottom"]].set_visible(False)
    panel.tick_params(length=0)


def draw(results: dict[str, Any], path: Path) -> None:
    """A column of panels for each shape, and a row for each clock."""
    rows = results["tables"][TABLE]
    shapes = {shape: list(group) for shape, group in groupby(rows, itemgetter("shape"))}
    figure = Figure(figsize=(9.6, 3.4), layout="constrained")
    figure.suptitle(f"{TABLE}, on an {results['setting'].split(';')[0]}: longer is faster")
    grid = figure.subplots(len(CLOCKS), len(shapes), sharey=True, squeeze=False)
    for panels, (clock, label) in zip(grid, CLOCKS.items(), strict=True):
        panels[0].set_ylabel(label, weight="bold")
        for panel, group in zip(panels, shapes.values(), strict=True):
            _draw_panel(panel, group, clock)
    for panel, shape in zip(grid[0], shapes, strict=True):
        panel.set_title(shape, fontsize=10, loc="left")
    grid[0, 0].invert_yaxis()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "halofuse"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m bench.chart", description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("chart", type=Path)
    arguments = parser.parse_args()
    results = json.loads(arguments.results.read_text())
    if TABLE not in results["tables"]:
        parser.error(f"{arguments.results} lacks the ssim suite's results on a GPU")
    draw(results, arguments.chart)
