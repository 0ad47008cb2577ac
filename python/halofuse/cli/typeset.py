"""A ranking as Markdown, LaTeX and CSV. In each, a name stays text."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator

from halofuse.cli.ranking import PARTIAL, Cell, Grid, Ranking
from halofuse.cli.tables import csv_bytes
from halofuse.cli.text import printable

# An underscore within a word is plain text already.
_MARKDOWN_SIGNS = re.compile(r"[\\`*\[\]<>|~&$^{}]|(?<![^\W_])_|_(?![^\W_])")
_LATEX_SIGNS = str.maketrans(
    {sign: "\\" + sign for sign in "#$%&_{}"}
    # Braces keep these from the \\ before them, from ligatures, and from babel's shorthands.
    | {sign: "{" + sign + "}" for sign in "[]*-'"}
    | {
        sign: f"\\text{name}{{}}"
        for sign, name in zip(
            "\\~^<>|`",
            ("backslash", "asciitilde", "asciicircum", "less", "greater", "bar", "asciigrave"),
            strict=True,
        )
    }
)
_LATEX_ARROWS = {"↑": r" $\uparrow$", "↓": r" $\downarrow$", "": ""}


def _markdown(text: str, arrow: str = "") -> str:
    return _MARKDOWN_SIGNS.sub(r"\\\g<0>", printable(text)) + f" {arrow}".rstrip()


def _markdown_cell(cell: Cell) -> str:
    return f"**{cell.text}**" if cell.is_best else cell.text + "†" * cell.is_partial


def _latex(text: str, arrow: str = "") -> str:
    return printable(text).translate(_LATEX_SIGNS) + _LATEX_ARROWS[arrow]


def _latex_cell(cell: Cell) -> str:
    text = r"$\infty$" if cell.value == math.inf else cell.text
    return rf"\textbf{{{text}}}" if cell.is_best else text + r"$^\dagger$" * cell.is_partial


def _aligned(
    ranking: Ranking, grid: Grid, escaped: Callable[..., str], written: Callable[[Cell], str]
) -> list[list[str]]:
    """The heading and the rows, padded so that they can be read as they are."""
    names = [escaped(grid.title, grid.arrow), *map(escaped, ranking.methods)]
    columns = [[name.ljust(max(map(len, names))) for name in names]]
    for column in grid.columns:
        texts = [escaped(column.title, column.arrow), *map(written, column.cells)]
        columns.append([text.rjust(max(map(len, texts))) for text in texts])
    return [list(row) for row in zip(*columns, strict=True)]


def markdown_lines(ranking: Ranking) -> Iterator[str]:
    for grid in ranking.grids():
        heading, *rows = _aligned(ranking, grid, _markdown, _markdown_cell)
        rule = ["-" * len(heading[0]), *("-" * (len(text) - 1) + ":" for text in heading[1:])]
        yield from (f"| {' | '.join(row)} |" for row in (heading, rule, *rows))
        yield ""
    if ranking.has_partial():
        yield from (f"† {PARTIAL}", "")
    yield from (f"- {title}: {text}" for title, text in ranking.descriptions().items())


def latex_lines(ranking: Ranking) -> Iterator[str]:
    yield r"% Needs \usepackage{booktabs}."
    yield from (f"% {title}: {text}" for title, text in ranking.descriptions().items())
    for grid in ranking.grids():
        heading, *rows = (
            rf"{' & '.join(row)} \\" for row in _aligned(ranking, grid, _latex, _latex_cell)
        )
        yield from ("", rf"\begin{{tabular}}{{l{'r' * len(grid.columns)}}}", r"\toprule")
        yield from (heading, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}")
    if ranking.has_partial():
        yield from ("", rf"$^\dagger$ {PARTIAL}")


def as_csv(ranking: Ranking) -> bytes:
    """A row for each method and scene, unrounded. The mean's row has no scene."""
    records: list[dict[str, object]] = []
    for scene in [*ranking.views, None] if len(ranking.views) > 1 else [None]:
        columns = {metric.key: ranking.cells(metric, scene) for metric in ranking.metrics}
        for index, method in enumerate(ranking.methods):
            cells = {key: column[index] for key, column in columns.items()}
            records.append(
                {"method": method, "scene": scene}
                | {key: cell.value for key, cell in cells.items()}
                | {
                    "best": " ".join(key for key, cell in cells.items() if cell.is_best),
                    "partial": " ".join(key for key, cell in cells.items() if cell.is_partial),
                    "convention": ranking.recipe.convention.name,
                }
            )
    return csv_bytes(records)
