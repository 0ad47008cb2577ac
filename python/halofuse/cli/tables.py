"""The scores as a table to read, as JSON and as CSV."""

from __future__ import annotations

import csv
import io
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import halofuse
from halofuse.cli.conventions import Metric, Recipe
from halofuse.cli.results import Comparison, Result, Scores
from halofuse.cli.text import counted, encodable, printable

_WIDTH = 9


def heading(recipe: Recipe) -> Iterator[str]:
    for title, description in recipe.descriptions().items():
        yield f"{title:<{_WIDTH}}{description}"
    yield ""
    yield " ".join(f"{metric.title:>{_WIDTH}}" for metric in recipe.metrics) + "  name"


def row(metrics: Sequence[Metric], scores: Scores, name: str) -> str:
    """The name is last, so that no name can break the columns."""
    return " ".join(f"{m.format(scores.get(m)):>{_WIDTH}}" for m in metrics) + f"  {name}"


def _mean_row(comparison: Comparison, prefix: str = "") -> str:
    metrics, scored = comparison.recipe.metrics, len(comparison.scored())
    label = counted(scored, "pair")
    for metric in metrics:
        if 0 < (count := len(comparison.values(metric))) < scored:
            label += f", {count:,} for {metric.title}"
    if comparison.by_folder:
        folders = sum(bool(folder.scored()) for folder in comparison.folders.values())
        label = f"{counted(folders, 'folder')} ({label})"
    if missed := len(comparison.results) - scored:
        label += f"; {missed:,} not scored"
    return row(metrics, comparison.means(), f"{prefix}mean of {label}")


def mean_rows(comparison: Comparison) -> Iterator[str]:
    if comparison.by_folder:
        yield ""
        yield from (_mean_row(part, f"{name}/: ") for name, part in comparison.folders.items())
    if comparison.by_folder or len(comparison.results) > 1:
        yield _mean_row(comparison)


def _text(value: str | Path | None) -> str | None:
    return None if value is None else encodable(str(value))


def _numbers(metrics: Sequence[Metric], scores: Scores) -> dict[str, float | str | None]:
    """Strict JSON has no infinity. Python's `float` and JavaScript's `Number` read this one."""
    values = {metric.key: scores.get(metric) for metric in metrics}
    return {key: "Infinity" if value == math.inf else value for key, value in values.items()}


def _record(metrics: Sequence[Metric], result: Result) -> dict[str, object]:
    *depth, height, width, channels = result.shape or (None, None, None)
    return {
        "name": _text(result.pair.name),
        **_numbers(metrics, result.scores),
        "width": width,
        "height": height,
        "channels": channels,
        "a": _text(result.pair.a),
        "b": _text(result.pair.b),
        "notes": [encodable(note) for note in result.notes],
        "error": _text(result.error),
        "depth": depth[0] if depth else None,
    }


def _totals(comparison: Comparison) -> dict[str, object]:
    scored = len(comparison.scored())
    return {
        "scored": scored,
        "not_scored": len(comparison.results) - scored,
        "mean": _numbers(comparison.recipe.metrics, comparison.means()),
    }


def json_of(comparison: Comparison) -> dict[str, object]:
    recipe = comparison.recipe
    folders = [{"name": _text(name), **_totals(part)} for name, part in comparison.folders.items()]
    return {
        "a": _text(comparison.a),
        "b": _text(comparison.b),
        "convention": {
            "name": recipe.convention.name,
            **{key.lower().replace("-", "_"): text for key, text in recipe.descriptions().items()},
        },
        **_totals(comparison),
        **({"folders": folders} if comparison.by_folder else {}),
        "under_threshold": [
            {"name": _text(name), "reason": shortfall}
            for name, shortfall in comparison.shortfalls()
        ],
        "pairs": [_record(recipe.metrics, result) for result in comparison.results],
    }


def json_bytes(content: Mapping[str, object]) -> bytes:
    document = {"halofuse": halofuse.__version__, **content}
    return (json.dumps(document, indent=2, allow_nan=False) + "\n").encode()


def _inert(cell: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    if not isinstance(cell, str):
        return cell
    text = printable(cell)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@", "'")) else text


def csv_bytes(records: Sequence[Mapping[str, object]]) -> bytes:
    text = io.StringIO()
    # Quoted, or a spreadsheet that splits at semicolons would find new cells within a name.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(records[0])
    writer.writerows(map(_inert, record.values()) for record in records)
    return text.getvalue().encode()


def as_csv(comparison: Comparison) -> bytes:
    recipe = comparison.recipe
    records = [
        _record(recipe.metrics, result)
        | {metric.key: result.scores.get(metric) for metric in recipe.metrics}
        | {"notes": "; ".join(result.notes), "convention": recipe.convention.name}
        for result in comparison.results
    ]
    return csv_bytes(records)
