"""The self-contained HTML pages, from the Jinja templates beside this file."""

from __future__ import annotations

import base64
import hashlib
import math
from collections.abc import Mapping
from functools import partial
from importlib import resources

import jinja2
import numpy as np
from markupsafe import Markup

import halofuse
from halofuse.cli import heat
from halofuse.cli.conventions import PSNR, SSIM, Metric
from halofuse.cli.ranking import PARTIAL, Ranking
from halofuse.cli.report.cards import of_pair, of_view
from halofuse.cli.results import Comparison, Result, worst_first
from halofuse.cli.run import Run
from halofuse.cli.text import counted, first_few, printable
from halofuse.cli.workers import in_order

_LEGEND_TICKS = (1, 0.99, 0.9, 0.75, 0.5, 0)


def _score(value: float | None, metric: Metric) -> str:
    return "∞" if value == math.inf else metric.format(value)


def _page(template: str, **content: object) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, ""),
        autoescape=True,
        finalize=lambda value: value if isinstance(value, Markup) else printable(str(value)),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(score=_score, counted=counted, first_few=first_few)
    style, script = (
        Markup((resources.files(__name__) / name).read_text(encoding="utf-8"))
        for name in ("report.css", "report.js")
    )
    digest = Markup(base64.b64encode(hashlib.sha256(script.encode()).digest()).decode())
    return (
        environment.get_template(template)
        .render(version=halofuse.__version__, style=style, script=script, digest=digest, **content)
        .encode()
    )


def of_comparison(comparison: Comparison, run: Run, shown: int) -> bytes:
    worst = worst_first([result for result in comparison.results if SSIM in result.scores])[:shown]
    return _page(
        "compare.html",
        comparison=comparison,
        metrics=comparison.recipe.metrics,
        cards=list(in_order(partial(of_pair, run.scorer), worst, run.jobs)),
        ranks={result.pair: rank for rank, result in enumerate(worst, 1)},
        ramp=heat.COLOURS,
        ticks=zip(_LEGEND_TICKS, heat.place(np.array(_LEGEND_TICKS)), strict=True),
        infinity=math.inf,
    )


def _worst_views(ranking: Ranking) -> list[Mapping[str, Result]]:
    """Each method's result for each image of the truth, by the lowest SSIM that any has."""
    views: dict[str, dict[str, Result]] = {}
    for method, comparison in ranking.methods.items():
        for result in worst_first([r for r in comparison.results if SSIM in r.scores]):
            views.setdefault(result.pair.view, {}).setdefault(method, result)
    return sorted(views.values(), key=lambda view: min(r.scores[SSIM] for r in view.values()))


def of_ranking(ranking: Ranking, run: Run, shown: int) -> bytes:
    methods = ranking.methods.items()
    return _page(
        "table.html",
        ranking=ranking,
        partial=PARTIAL,
        errors=[(f"{m}: {name}", error) for m, each in methods for name, error in each.errors()],
        notes=[(f"{m}: {names}", note) for m, each in methods for names, note in each.notes()],
        cards=list(in_order(partial(of_view, run.scorer), _worst_views(ranking)[:shown], run.jobs)),
        SSIM=SSIM,
        PSNR=PSNR,
    )
