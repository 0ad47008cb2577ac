"""The HTML page of `halofuse table`."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from halofuse.cli import markup
from halofuse.cli.conventions import PSNR, SSIM
from halofuse.cli.errors import PairError
from halofuse.cli.markup import Markup, figure, messages, score_text, tag, viewable
from halofuse.cli.ranking import PARTIAL, Cell, Grid, Ranking
from halofuse.cli.results import Result
from halofuse.cli.run import Run
from halofuse.cli.scoring import Scorer
from halofuse.cli.text import counted, first_few
from halofuse.cli.workers import in_order

View = Mapping[str, Result]
"""One image of the truth, and each method's result for it."""


def _cell(cell: Cell) -> str:
    text = cell.text.replace("inf", "∞")
    if cell.is_partial:
        return tag("span", f"{text}†", class_="problem")
    return tag("strong", text) if cell.is_best else text


def _table(ranking: Ranking, grid: Grid) -> Markup:
    heading = [f"{grid.title} {grid.arrow}", *(f"{c.title} {c.arrow}" for c in grid.columns)]
    columns = (map(_cell, column.cells) for column in grid.columns)
    return markup.table(heading, zip(ranking.methods, *columns, strict=True))


def _worst_views(ranking: Ranking) -> list[tuple[str, View]]:
    """By the lowest SSIM that any method has."""
    views: dict[str, dict[str, Result]] = {}
    for method, comparison in ranking.methods.items():
        for result in comparison.results:
            if SSIM in result.scores:
                views.setdefault(result.pair.stem, {})[method] = result
    return sorted(views.items(), key=lambda view: min(r.scores[SSIM] for r in view[1].values()))


def _card(scorer: Scorer, named: tuple[str, View]) -> Markup:
    name, view = named
    figures: list[Markup] = []
    try:
        for method, result in view.items():
            with scorer.loaded(result.pair) as loaded:
                x, y, white, _ = loaded.images
                if not figures:
                    figures.append(figure(viewable(y, white), "Truth", ""))
                ssim, psnr = (score_text(m, result.scores[m]) for m in (SSIM, PSNR))
                figures.append(figure(viewable(x, white), method, f"SSIM {ssim}, {psnr} dB"))
    except PairError as error:
        figures = [tag("p", error, class_="problem")]
    return tag("article", tag("header", tag("h3", name)), tag("div", *figures))


def as_html(ranking: Ranking, run: Run, shown: int) -> bytes:
    cards = list(in_order(partial(_card, run.scorer), _worst_views(ranking)[:shown], run.jobs))
    errors, notes = [], []
    for method, comparison in ranking.methods.items():
        errors += [(f"{method}: {r.pair.name}", r.error) for r in comparison.results if r.error]
        notes += [(f"{method}: {first_few(n)}", note) for note, n in comparison.notes().items()]
    title = f"{counted(len(ranking.methods), 'method')} on {counted(len(ranking.views), 'scene')}"
    tables = [_table(ranking, grid) for grid in ranking.grids()]
    footnote = tag("p", f"† {PARTIAL}", class_="problem") if ranking.has_partial() else None
    gallery = tag("h2", f"The worst {counted(len(cards), 'view')}")
    return markup.page(
        title,
        tag("h1", title),
        tag("div", *tables, footnote, class_="ranking"),
        markup.conventions(ranking.descriptions()),
        messages("Not scored", errors, "messages errors"),
        messages("Notes", notes, "messages"),
        tag("section", gallery, *cards) if cards else None,
    )
