"""One self-contained HTML page. Its style and script are report.css and report.js."""

from __future__ import annotations

import base64
import hashlib
import html
import io
import math
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from importlib import resources

import numpy as np
from PIL import Image

import halofuse
from halofuse.cli import heat
from halofuse.cli.conventions import METRICS, SSIM, Metric
from halofuse.cli.errors import PairError
from halofuse.cli.readers.picture import Pixels
from halofuse.cli.results import Comparison, Result, worst_first
from halofuse.cli.scoring import Scorer
from halofuse.cli.text import counted, first_few, printable
from halofuse.cli.workers import in_order

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_LONGEST_SIDE = 1280
_LEGEND_TICKS = (1, 0.99, 0.9, 0.75, 0.5, 0)


class _Markup(str):
    """HTML. Any other string is text, and is escaped on its way in."""


def _escaped(content: object) -> str:
    return content if isinstance(content, _Markup) else html.escape(printable(str(content)))


def _tag(name: str, /, *children: object, **attributes: object) -> _Markup:
    """`class_` is written as `class`, and `data_key` as `data-key`. None is left out."""
    written = "".join(
        f' {key.strip("_").replace("_", "-")}="{_escaped(value)}"'
        for key, value in attributes.items()
        if value is not None
    )
    inner = "".join(_escaped(child) for child in children if child is not None)
    end = "" if name in ("img", "input", "meta") else f"</{name}>"
    return _Markup(f"<{name}{written}>{inner}{end}")


def _score(metric: Metric, value: float | None) -> str:
    return "∞" if value == math.inf else metric.format(value)


def _viewable(pixels: Pixels, white: float) -> Image.Image:
    shown = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0]
    if pixels.dtype != np.uint8 or white != 255:
        shown = np.rint(255 * (shown / np.float32(white)).clip(0, 1)).astype(np.uint8)
    return Image.fromarray(shown)


def _figure(image: Image.Image, label: str, caption: object) -> _Markup:
    """Lossless if it is small. A preview must not add blocks of its own to the ones on show."""
    encoded = io.BytesIO()
    is_small = max(image.size) <= 400
    if is_small:
        image.save(encoded, kind := "png")
    else:
        image = image.convert("RGB")
        image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE), Image.Resampling.LANCZOS)
        image.save(encoded, kind := "jpeg", quality=90, subsampling=0)
    source = _Markup(f"data:image/{kind};base64,{base64.b64encode(encoded.getvalue()).decode()}")
    picture = _tag("img", src=source, alt=label, class_="small" if is_small else None)
    return _tag(
        "figure",
        _tag("button", picture, type="button", title="Enlarge"),
        _tag("figcaption", _tag("b", label), " ", _tag("bdi", caption)),
    )


def _card(scorer: Scorer, ranked: tuple[int, Result]) -> _Markup:
    """The pair is read again, so that no image is kept while the others are scored."""
    rank, result = ranked
    try:
        with scorer.loaded(result.pair) as images:
            figures = [
                _figure(_viewable(images.x, images.white), "A", result.pair.a),
                _figure(_viewable(images.y, images.white), "B", result.pair.b),
                _figure(heat.painted(scorer.ssim_map(images)), "SSIM", "bright where they differ"),
            ]
    except PairError as error:
        figures = [_tag("p", error, class_="problem")]
    scores = [
        _tag("span", f"{m.title} ", _tag("b", _score(m, result.scores.get(m))), f" {m.unit}")
        for m in METRICS
    ]
    heading = _tag("header", _tag("h3", _tag("i", rank), result.pair.name), _tag("p", *scores))
    return _tag("article", heading, _tag("div", *figures), id=f"worst-{rank}")


def _legend() -> _Markup:
    places = heat.place(np.array(_LEGEND_TICKS))
    ticks = [
        _tag("span", tick, style=f"left:{100 * place:.1f}%")
        for tick, place in zip(_LEGEND_TICKS, places, strict=True)
    ]
    ramp = f"background:linear-gradient(to right,{','.join(heat.COLOURS)})"
    return _tag("div", *ticks, class_="legend", style=ramp, title="SSIM")


def _summary(comparison: Comparison) -> Iterator[_Markup]:
    means = comparison.means()
    for metric in METRICS:
        values = comparison.values(metric)
        span = " to ".join(_score(metric, end(values)) for end in (min, max)) if values else ""
        yield _tag(
            "div",
            _tag("span", f"Mean {metric.title}"),
            _tag("b", _score(metric, means.get(metric)), _tag("small", f" {metric.unit}")),
            _tag("span", span),
        )
    scored = len(comparison.scored())
    missed = len(comparison.results) - scored
    remark = _tag("span", f"{missed:,} not scored", class_="problem") if missed else None
    yield _tag("div", _tag("span", "Pairs scored"), _tag("b", f"{scored:,}"), remark)


def _list(title: str, items: Iterable[tuple[str, object]], kind: str) -> _Markup | None:
    entries = [_tag("li", _tag("b", name), " ", text) for name, text in items]
    return (
        _tag("section", _tag("h2", title), _tag("ul", *entries, class_=kind)) if entries else None
    )


def _row(index: int, result: Result, ranks: Mapping[str, int]) -> _Markup:
    name, rank = result.pair.name, ranks.get(result.pair.name)
    cells = [_tag("td", _tag("a", name, href=f"#worst-{rank}") if rank else name, data_key=index)]
    for metric in METRICS:
        value = result.scores.get(metric)
        key = "Infinity" if value == math.inf else value
        cells.append(_tag("td", _score(metric, value), data_key=key))
    if result.shape is None:
        return _tag("tr", *cells, _tag("td", "not scored"), class_="problem")
    height, width, channels = result.shape
    return _tag("tr", *cells, _tag("td", f"{width}×{height}×{channels}", data_key=width * height))


def _table(comparison: Comparison, ranks: Mapping[str, int]) -> _Markup:
    titles = ["Name", *(f"{m.title}, {m.unit}" if m.unit else m.title for m in METRICS), "Size"]
    headings = [
        _tag("th", _tag("button", title), aria_sort=None if column else "ascending")
        for column, title in enumerate(titles)
    ]
    rows = [_row(index, result, ranks) for index, result in enumerate(comparison.results)]
    return _tag("table", _tag("thead", _tag("tr", *headings)), _tag("tbody", *rows))


def _body(comparison: Comparison, worst: list[Result], cards: list[_Markup]) -> list[object]:
    ranks = {result.pair.name: rank for rank, result in enumerate(worst, 1)}
    errors = [(result.pair.name, result.error) for result in comparison.results if result.error]
    notes = [(first_few(names), note) for note, names in comparison.notes().items()]
    conventions = [
        _tag("li", _tag("b", metric.title), " ", text)
        for metric, text in comparison.convention.descriptions().items()
    ]
    search = _tag("input", type="search", placeholder="Filter by name", aria_label="Filter by name")
    gallery = _tag("header", _tag("h2", f"The worst {counted(len(cards), 'pair')}"), _legend())
    return [
        _tag("p", f"halofuse {halofuse.__version__}", class_="brand"),
        _tag("h1", _tag("bdi", comparison.a), _tag("span", " against "), _tag("bdi", comparison.b)),
        _tag("div", *_summary(comparison), class_="summary"),
        _tag("ul", *conventions, class_="conventions"),
        _list("Not scored", errors, "messages errors"),
        _list("Under the threshold", comparison.shortfalls(), "messages errors"),
        _list("Notes", notes, "messages"),
        _tag(
            "section",
            _tag("header", _tag("h2", "All pairs"), search),
            _tag("div", _table(comparison, ranks), class_="scroller"),
        ),
        _tag("section", gallery, *cards) if cards else None,
    ]


def as_html(comparison: Comparison, scorer: Scorer, shown: int, jobs: int) -> bytes:
    worst = worst_first([result for result in comparison.results if SSIM in result.scores])[:shown]
    cards = list(in_order(partial(_card, scorer), enumerate(worst, 1), jobs))
    style, script = (
        _Markup((resources.files("halofuse.cli") / name).read_text(encoding="utf-8"))
        for name in ("report.css", "report.js")
    )
    # The browser runs this one script, and fetches nothing.
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"{_POLICY}; script-src 'sha256-{digest}'"
    head = _tag(
        "head",
        _tag("meta", charset="utf-8"),
        _tag("meta", http_equiv="Content-Security-Policy", content=policy),
        _tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        _tag("title", f"{comparison.a} against {comparison.b}"),
        _tag("style", style),
    )
    main = _tag("main", *_body(comparison, worst, cards))
    body = _tag("body", main, _tag("dialog"), _tag("script", script))
    return f"<!doctype html>\n{_tag('html', head, body, lang='en')}\n".encode()
