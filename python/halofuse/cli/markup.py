"""The parts of a self-contained HTML page. Its style and script are report.css and report.js."""

from __future__ import annotations

import base64
import hashlib
import html
import io
import math
from collections.abc import Iterable, Mapping
from importlib import resources

import numpy as np
from PIL import Image

import halofuse
from halofuse.cli import heat
from halofuse.cli.conventions import Metric
from halofuse.cli.readers.picture import Pixels
from halofuse.cli.text import printable

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_LONGEST_SIDE = 1280
_LEGEND_TICKS = (1, 0.99, 0.9, 0.75, 0.5, 0)


class Markup(str):
    """HTML. Any other string is text, and is escaped on its way in."""


def _escaped(content: object) -> str:
    return content if isinstance(content, Markup) else html.escape(printable(str(content)))


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """`class_` is written as `class`, and `data_key` as `data-key`. None is left out."""
    written = "".join(
        f' {key.strip("_").replace("_", "-")}="{_escaped(value)}"'
        for key, value in attributes.items()
        if value is not None
    )
    inner = "".join(_escaped(child) for child in children if child is not None)
    end = "" if name in ("img", "input", "meta") else f"</{name}>"
    return Markup(f"<{name}{written}>{inner}{end}")


def score_text(metric: Metric, value: float | None) -> str:
    return "∞" if value == math.inf else metric.format(value)


def viewable(pixels: Pixels, white: float) -> Image.Image:
    shown = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0]
    if pixels.dtype != np.uint8 or white != 255:
        shown = np.rint(255 * (shown / np.float32(white)).clip(0, 1)).astype(np.uint8)
    return Image.fromarray(shown)


def figure(image: Image.Image, label: str, caption: object) -> Markup:
    """Lossless if it is small. A preview must not add blocks of its own to the ones on show."""
    encoded = io.BytesIO()
    is_small = max(image.size) <= 400
    if is_small:
        image.save(encoded, kind := "png")
    else:
        image = image.convert("RGB")
        image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE), Image.Resampling.LANCZOS)
        image.save(encoded, kind := "jpeg", quality=90, subsampling=0)
    source = Markup(f"data:image/{kind};base64,{base64.b64encode(encoded.getvalue()).decode()}")
    picture = tag("img", src=source, alt=label, class_="small" if is_small else None)
    return tag(
        "figure",
        tag("button", picture, type="button", title="Enlarge"),
        tag("figcaption", tag("b", label), " ", tag("bdi", caption)),
    )


def legend() -> Markup:
    places = heat.place(np.array(_LEGEND_TICKS))
    ticks = [
        tag("span", tick, style=f"left:{100 * place:.1f}%")
        for tick, place in zip(_LEGEND_TICKS, places, strict=True)
    ]
    ramp = f"background:linear-gradient(to right,{','.join(heat.COLOURS)})"
    return tag("div", *ticks, class_="legend", style=ramp, title="SSIM")


def messages(title: str, items: Iterable[tuple[str, object]], kind: str) -> Markup | None:
    entries = [tag("li", tag("b", name), " ", text) for name, text in items]
    return tag("section", tag("h2", title), tag("ul", *entries, class_=kind)) if entries else None


def table(heading: Iterable[object], rows: Iterable[Iterable[object]]) -> Markup:
    head = tag("thead", tag("tr", *(tag("th", title) for title in heading)))
    body = tag("tbody", *(tag("tr", *(tag("td", cell) for cell in row)) for row in rows))
    return tag("div", tag("table", head, body), class_="scroller")


def conventions(descriptions: Mapping[str, str]) -> Markup:
    entries = [tag("li", tag("b", title), " ", text) for title, text in descriptions.items()]
    return tag("ul", *entries, class_="conventions")


def page(title: str, *content: object) -> bytes:
    style, script = (
        Markup((resources.files("halofuse.cli") / name).read_text(encoding="utf-8"))
        for name in ("report.css", "report.js")
    )
    # The browser runs this one script, and fetches nothing.
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"{_POLICY}; script-src 'sha256-{digest}'"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("style", style),
    )
    main = tag("main", tag("p", f"halofuse {halofuse.__version__}", class_="brand"), *content)
    body = tag("body", main, tag("dialog"), tag("script", script))
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n".encode()
