"""The HTML page of `halofuse compare`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from halofuse.cli import heat, markup
from halofuse.cli.conventions import SSIM, Metric
from halofuse.cli.errors import PairError
from halofuse.cli.markup import Markup, figure, legend, messages, score_text, tag, viewable
from halofuse.cli.results import Comparison, Result, worst_first
from halofuse.cli.run import Run
from halofuse.cli.scoring import Scorer
from halofuse.cli.text import counted, first_few
from halofuse.cli.workers import in_order


def _card(scorer: Scorer, ranked: tuple[int, Result]) -> Markup:
    """The pair is read again, so that no image is kept while the others are scored."""
    rank, result = ranked
    try:
        with scorer.loaded(result.pair) as loaded:
            images = loaded.images
            figures = [
                figure(viewable(images.x, images.white), "A", result.pair.a),
                figure(viewable(images.y, images.white), "B", result.pair.b),
                figure(heat.painted(scorer.ssim_map(loaded)), "SSIM", "bright where they differ"),
            ]
    except PairError as error:
        figures = [tag("p", error, class_="problem")]
    scores = [
        tag("span", f"{m.title} ", tag("b", score_text(m, result.scores.get(m))), f" {m.unit}")
        for m in scorer.recipe.metrics
    ]
    heading = tag("header", tag("h3", tag("i", rank), result.pair.name), tag("p", *scores))
    return tag("article", heading, tag("div", *figures), id=f"worst-{rank}")


def _summary(comparison: Comparison) -> Iterator[Markup]:
    means = comparison.means()
    for metric in comparison.recipe.metrics:
        values = comparison.values(metric)
        span = " to ".join(score_text(metric, end(values)) for end in (min, max)) if values else ""
        yield tag(
            "div",
            tag("span", f"Mean {metric.title}" + " of the folders" * comparison.by_folder),
            tag("b", score_text(metric, means.get(metric)), tag("small", f" {metric.unit}")),
            tag("span", span),
        )
    scored = len(comparison.scored())
    missed = len(comparison.results) - scored
    remark = tag("span", f"{missed:,} not scored", class_="problem") if missed else None
    yield tag("div", tag("span", "Pairs scored"), tag("b", f"{scored:,}"), remark)


def _row(metrics: Sequence[Metric], index: int, result: Result, ranks: Mapping[str, int]) -> Markup:
    name, rank = result.pair.name, ranks.get(result.pair.name)
    cells = [tag("td", tag("a", name, href=f"#worst-{rank}") if rank else name, data_key=index)]
    for metric in metrics:
        value = result.scores.get(metric)
        key = "Infinity" if value == math.inf else value
        cells.append(tag("td", score_text(metric, value), data_key=key))
    if result.shape is None:
        return tag("tr", *cells, tag("td", "not scored"), class_="problem")
    height, width, channels = result.shape
    return tag("tr", *cells, tag("td", f"{width}×{height}×{channels}", data_key=width * height))


def _title(metric: Metric) -> str:
    return f"{metric.title}, {metric.unit}" if metric.unit else metric.title


def _table(comparison: Comparison, ranks: Mapping[str, int]) -> Markup:
    metrics = comparison.recipe.metrics
    titles = ["Name", *map(_title, metrics), "Size"]
    headings = [
        tag("th", tag("button", title), aria_sort=None if column else "ascending")
        for column, title in enumerate(titles)
    ]
    rows = [_row(metrics, index, result, ranks) for index, result in enumerate(comparison.results)]
    return tag("table", tag("thead", tag("tr", *headings)), tag("tbody", *rows), id="pairs")


def _folders(comparison: Comparison) -> Markup:
    metrics = comparison.recipe.metrics
    rows = [
        [name, *(score_text(m, part.means().get(m)) for m in metrics), f"{len(part.scored()):,}"]
        for name, part in comparison.folders.items()
    ]
    table = markup.table(["Folder", *map(_title, metrics), "Pairs"], rows)
    return tag("section", tag("h2", "Folders"), table)


def _body(comparison: Comparison, worst: list[Result], cards: list[Markup]) -> list[object]:
    ranks = {result.pair.name: rank for rank, result in enumerate(worst, 1)}
    errors = [(result.pair.name, result.error) for result in comparison.results if result.error]
    notes = [(first_few(names), note) for note, names in comparison.notes().items()]
    search = tag("input", type="search", placeholder="Filter by name", aria_label="Filter by name")
    gallery = tag("header", tag("h2", f"The worst {counted(len(cards), 'pair')}"), legend())
    return [
        tag("h1", tag("bdi", comparison.a), tag("span", " against "), tag("bdi", comparison.b)),
        tag("div", *_summary(comparison), class_="summary"),
        markup.conventions(comparison.recipe.descriptions()),
        messages("Not scored", errors, "messages errors"),
        messages("Under the threshold", comparison.shortfalls(), "messages errors"),
        messages("Notes", notes, "messages"),
        _folders(comparison) if comparison.by_folder else None,
        tag(
            "section",
            tag("header", tag("h2", "All pairs"), search),
            tag("div", _table(comparison, ranks), class_="scroller"),
        ),
        tag("section", gallery, *cards) if cards else None,
    ]


def as_html(comparison: Comparison, run: Run, shown: int) -> bytes:
    worst = worst_first([result for result in comparison.results if SSIM in result.scores])[:shown]
    cards = list(in_order(partial(_card, run.scorer), enumerate(worst, 1), run.jobs))
    return markup.page(f"{comparison.a} against {comparison.b}", *_body(comparison, worst, cards))
