"""The scores as a table to read, as JSON and as CSV."""

from __future__ import annotations

import csv
import io
import json
import math
from collections.abc import Iterator
from pathlib import Path

import halofuse
from halofuse.cli.conventions import METRICS, Convention
from halofuse.cli.results import Comparison, Result, Scores
from halofuse.cli.text import counted, encodable, printable

_WIDTH = 9


def heading(convention: Convention) -> Iterator[str]:
    for metric, description in convention.descriptions().items():
        yield f"{metric.title:<{_WIDTH}}{description}"
    yield ""
    yield " ".join(f"{metric.title:>{_WIDTH}}" for metric in METRICS) + "  name"


def row(scores: Scores, name: str) -> str:
    """The name is last, so that no name can break the columns."""
    return " ".join(f"{m.format(scores.get(m)):>{_WIDTH}}" for m in METRICS) + f"  {name}"


def mean_row(comparison: Comparison) -> str:
    scored, total = len(comparison.scored()), len(comparison.results)
    label = f"mean of {counted(scored, 'pair')}"
    for metric in METRICS:
        if 0 < (count := len(comparison.values(metric))) < scored:
            label += f", {count:,} for {metric.title}"
    return row(comparison.means(), label + (f"; {total - scored:,} not scored" * (scored < total)))


def _text(value: str | Path | None) -> str | None:
    return None if value is None else encodable(str(value))


def _numbers(scores: Scores) -> dict[str, float | str | None]:
    """Strict JSON has no infinity. Python's `float` and JavaScript's `Number` read this one."""
    values = {metric.key: scores.get(metric) for metric in METRICS}
    return {key: "Infinity" if value == math.inf else value for key, value in values.items()}


def _record(result: Result) -> dict[str, object]:
    height, width, channels = result.shape or (None, None, None)
    return {
        "name": _text(result.pair.name),
        **_numbers(result.scores),
        "width": width,
        "height": height,
        "channels": channels,
        "a": _text(result.pair.a),
        "b": _text(result.pair.b),
        "notes": list(result.notes),
        "error": _text(result.error),
    }


def as_json(comparison: Comparison) -> bytes:
    convention, scored = comparison.convention, len(comparison.scored())
    document = {
        "halofuse": halofuse.__version__,
        "a": _text(comparison.a),
        "b": _text(comparison.b),
        "convention": {
            "name": convention.name,
            **{metric.key: text for metric, text in convention.descriptions().items()},
        },
        "scored": scored,
        "not_scored": len(comparison.results) - scored,
        "mean": _numbers(comparison.means()),
        "under_threshold": [
            {"name": _text(name), "reason": shortfall}
            for name, shortfall in comparison.shortfalls()
        ],
        "pairs": [_record(result) for result in comparison.results],
    }
    return (json.dumps(document, indent=2, allow_nan=False) + "\n").encode()


def _inert(cell: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    if not isinstance(cell, str):
        return cell
    text = printable(cell)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@", "'")) else text


def as_csv(comparison: Comparison) -> bytes:
    records = [
        _record(result)
        | {metric.key: result.scores.get(metric) for metric in METRICS}
        | {"notes": "; ".join(result.notes), "convention": comparison.convention.name}
        for result in comparison.results
    ]
    text = io.StringIO()
    # Quoted, or a spreadsheet that splits at semicolons would find new cells within a name.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(records[0])
    writer.writerows(map(_inert, record.values()) for record in records)
    return text.getvalue().encode()
