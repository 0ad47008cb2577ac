"""The folders that 3D Gaussian Splatting writes.

That trainer's render.py puts a scene's test views in MODEL/test/ours_ITERATION/{renders,gt}, and
its metrics.py their scores in MODEL/results.json and MODEL/per_view.json.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from halofuse.cli.conventions import LPIPS, PSNR, SSIM, Recipe
from halofuse.cli.errors import UsageError
from halofuse.cli.listing import Rules, is_pattern, matches, natural
from halofuse.cli.pairing import Pairing, pair_up
from halofuse.cli.results import Comparison

_RESULTS, _PER_VIEW = "results.json", "per_view.json"

Runs = Mapping[str, Path]
"""A folder ours_ITERATION for each scene."""


def runs_in(model: Path, rules: Rules) -> list[Path]:
    found = (path.parent for path in model.glob("test/*/renders") if path.is_dir())
    kept = (run for run in found if not rules.leaves_out(run.name, run.name))
    return sorted(kept, key=lambda run: natural(str(run)))


def scenes_in(source: Path, rules: Rules) -> dict[str, list[Path]]:
    """Each model's runs. One that was trained and not rendered must not drop out of the mean."""
    found = matches(source) if is_pattern(source) else ((p.name, p) for p in source.glob("*"))
    models = {scene: model for scene, model in found if not rules.leaves_out(scene, scene)}
    scenes = {scene: runs for scene, model in models.items() if (runs := runs_in(model, rules))}
    for scene, model in models.items() if scenes else ():
        if scene not in scenes and (model / "cfg_args").exists():
            raise UsageError(f"{model} has no test/*/renders; render it, or --exclude {scene}")
    return {scene: scenes[scene] for scene in sorted(scenes, key=natural)}


def by_iteration(scenes: Mapping[str, list[Path]]) -> dict[str, Runs]:
    """By what each one's row adds to the method's name. No mean spans two of them."""
    rows: dict[str, dict[str, Path]] = {}
    for scene, runs in scenes.items():
        for run in runs:
            rows.setdefault(run.name, {})[scene] = run
    return {f" {name}" * (len(rows) > 1): rows[name] for name in sorted(rows, key=natural)}


def pair_runs(runs: Runs, truth: Path | None, rules: Rules) -> Pairing:
    pairing = Pairing([], [], [])
    for scene, run in runs.items():
        if not any((run / "renders").iterdir()):
            raise UsageError(f"{run / 'renders'} is empty; the trainer needs --eval for test views")
        if truth is None:
            own = run / "gt"
        else:
            own = Path(str(truth).replace("*", scene)) if is_pattern(truth) else truth / scene
        part = pair_up(run / "renders", own, rules)
        prefix = "" if scene == "." else f"{scene}/"
        pairing.pairs.extend(
            replace(p, name=prefix + p.name, stem=prefix + p.stem, view=prefix + p.view)
            for p in part.pairs
        )
        pairing.images.extend(part.images)
        pairing.passed_over.extend(part.passed_over)
    return pairing


def results_paths(rows: Sequence[Runs], recipe: Recipe) -> list[Path]:
    """Those of --write-results, which must mean what the trainer's own would, and lose nothing."""
    models = dict.fromkeys(run.parents[1] for runs in rows for run in runs.values())
    if not models:
        raise UsageError("--write-results needs an output folder of 3D Gaussian Splatting")
    if recipe.convention.name != "3dgs" or recipe.network == "alex":
        raise UsageError("--write-results writes the scores of --like 3dgs and --lpips vgg only")
    paths = [model / name for model in models for name in (_RESULTS, _PER_VIEW)]
    for path in [] if recipe.network else paths:
        if path.is_file() and b'"LPIPS"' in path.read_bytes():
            raise UsageError(f"{path} has LPIPS scores, which would be lost; add --lpips vgg")
    return paths


def results_files(rows: Iterable[tuple[Runs, Comparison]]) -> Iterator[tuple[Path, bytes | None]]:
    """None for a model that has a view with no score, since the files cannot say so."""
    models: dict[Path, dict[str, Comparison]] = {}
    for row, comparison in rows:
        for scene, run in row.items():
            part = comparison if scene == "." else comparison.folders[scene]
            models.setdefault(run.parents[1], {})[run.name] = part
    for model, runs in models.items():
        means: dict[str, object] = {}
        views: dict[str, object] = {}
        if any(part.errors() for part in runs.values()):
            yield model / _RESULTS, None
            continue
        for label, part in runs.items():
            metrics = [metric for metric in (SSIM, PSNR, LPIPS) if metric in part.means()]
            means[label] = {metric.title: part.means()[metric] for metric in metrics}
            views[label] = {
                metric.title: {
                    r.pair.name.rpartition("/")[2]: r.scores.get(metric) for r in part.results
                }
                for metric in metrics
            }
        yield model / _RESULTS, json.dumps(means, indent=1).encode()
        yield model / _PER_VIEW, json.dumps(views, indent=1).encode()
