"""Draw the README's chart from what `python -m bench ssim --json FILE` wrote."""

from __future__ import annotations

import argparse
import json
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

TABLE = "SSIM, value and gradient"


def draw(results: dict[str, Any], path: Path) -> None:
    """A panel for each shape, with a bar for each library: its speed beside the fastest."""
    rows = results["tables"][TABLE]
    shapes = {shape: list(group) for shape, group in groupby(rows, itemgetter("shape"))}
    figure = Figure(figsize=(9.6, 2.1), layout="constrained")
    figure.suptitle(f"{TABLE}, on an {results['setting'].split(';')[0]}: longer is faster")
    panels = figure.subplots(1, len(shapes), sharey=True, squeeze=False)[0]
    for panel, (shape, group) in zip(panels, shapes.items(), strict=True):
        least = min(row["µs"] for row in group)
        bars = panel.barh(
            [row["library"] for row in group],
            [least / row["µs"] for row in group],
            color=["#0b6bcb" if row["library"] == "halofuse" else "#a8b0ba" for row in group],
        )
        panel.bar_label(bars, [f"{row['µs']:.0f} µs" for row in group], padding=3)
        panel.set(xlim=(0, 1.45), xticks=[])
        panel.set_title(shape, fontsize=10, loc="left")
        panel.spines[["top", "right", "bottom"]].set_visible(False)
        panel.tick_params(length=0)
    panels[0].invert_yaxis()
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
