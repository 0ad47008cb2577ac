"""The rows of a table: folders of images, or the folders that 3D Gaussian Splatting writes.

That trainer's render.py puts a scene's test views in MODEL/test/ours_ITERATION/{renders,gt}, and
its metrics.py their scores in MODEL/results.json and MODEL/per_view.json.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from halofuse.cli.conventions import LPIPS, PSNR, SSIM, Recipe
from halofuse.cli.errors import UsageError
from halofuse.cli.pairing import Pairing, Rules, check_exists, natural, pair_up, with_masks
from halofuse.cli.results import Comparison

_RESULTS, _PER_VIEW = "results.json", "per_view.json"


@dataclass(frozen=True)
class Method:
    name: str
    folder: Path
    truth: Path
    pairing: Pairing
    runs: Mapping[str, Path] = field(default_factory=dict)  # the trainer's ours_ITERATION, by scene


def _whole(path: Path) -> Path:
    """With a name even if it is "." or "..", and with its links left as they are."""
    return Path(os.path.abspath(path))


def _given(word: str) -> tuple[str | None, Path]:
    """A folder may have "=" in its own name, as those of a parameter sweep do."""
    name, _, place = word.partition("=")
    if os.path.exists(word) or not (name and place):
        name, place = "", word
    if not place:
        raise UsageError("expected a method's folder; got nothing")
    check_exists(folder := Path(os.path.expanduser(place)))
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder; for two files, use halofuse compare")
    return name or None, folder


def _runs_in(folder: Path, pattern: str, rules: Rules) -> list[Path]:
    found = (path.parent for path in folder.glob(f"{pattern}/renders") if path.is_dir())
    kept = (
        run
        for run in found
        if not any(rules.leaves_out(part, part) for part in run.relative_to(folder).parts)
    )
    return sorted(kept, key=lambda run: natural(str(run)))


def _scenes_in(folder: Path, rules: Rules) -> dict[str, list[Path]]:
    """Each model's runs. One that was trained and not rendered must not drop out of the mean."""
    scenes: dict[str, list[Path]] = {}
    for run in _runs_in(folder, "*/test/*", rules):
        scenes.setdefault(run.parents[1].name, []).append(run)
    for model in (path.parent for path in folder.glob("*/cfg_args")) if scenes else ():
        if model.name not in scenes and not rules.leaves_out(model.name, model.name):
            raise UsageError(f"{model} has no test/*/renders; render it, or --exclude {model.name}")
    return scenes


def _of_runs(name: str, runs: Mapping[str, Path], truth: Path | None, rules: Rules) -> Method:
    pairing = Pairing([], [], [])
    for scene, run in runs.items():
        if not any((run / "renders").iterdir()):
            raise UsageError(f"{run / 'renders'} is empty; the trainer needs --eval for test views")
        part = pair_up(run / "renders", run / "gt" if truth is None else truth / scene, rules)
        prefix = "" if scene == "." else f"{scene}/"
        pairing.pairs.extend(
            replace(pair, name=prefix + pair.name, stem=prefix + pair.stem) for pair in part.pairs
        )
        pairing.images.extend(part.images)
        pairing.passed_over.extend(part.passed_over)
    folder = Path(os.path.commonpath([_whole(run) for run in runs.values()]))
    return Method(name, folder, truth or folder, pairing, runs)


def _rows_of(scenes: Mapping[str, list[Path]]) -> dict[str, dict[str, Path]]:
    """Each iteration's scenes, by what its row adds to the method's name."""
    if all(len(runs) == 1 for runs in scenes.values()):
        return {"": {scene: runs[0] for scene, runs in scenes.items()}}
    rows: dict[str, dict[str, Path]] = {}
    for scene, runs in scenes.items():
        for run in runs:
            rows.setdefault(f" {run.name}", {})[scene] = run
    return {label: rows[label] for label in sorted(rows, key=natural)}


def _names(folders: Sequence[Path]) -> dict[Path, str]:
    """The fewest last parts of their paths that tell them all apart."""
    parts = {folder: _whole(folder).parts for folder in folders}
    distinct, count = len(set(parts.values())), 1
    while len({each[-count:] for each in parts.values()}) < distinct:
        count += 1
    return {folder: Path(*each[-count:]).as_posix() for folder, each in parts.items()}


def find_methods(
    words: Sequence[str], truth: Path | None, side_by_side: bool, rules: Rules
) -> list[Method]:
    if truth and side_by_side:
        raise UsageError("--side-by-side files hold their own truth; leave out --truth")
    # A method is a name, if it was given one, and a folder. Its scenes are the trainer's, if any.
    found: dict[tuple[str | None, Path], dict[str, list[Path]]] = {}
    for name, folder in map(_given, words):
        if runs := _runs_in(folder, "test/*", rules):
            # Like metrics.py's arguments, the models in one folder are the scenes of one method.
            model = _whole(folder)
            key, scene = ((name, folder), ".") if name else ((None, model.parent), model.name)
            found.setdefault(key, {})[scene] = runs
            continue
        found[name, folder] = _scenes_in(folder, rules)

    methods, names = [], _names([folder for name, folder in found if name is None])
    for (name, folder), scenes in found.items():
        title = name or names[folder]
        if scenes:
            rows = _rows_of(scenes).items()
            methods += [_of_runs(title + label, runs, truth, rules) for label, runs in rows]
        elif other := folder if side_by_side else truth:
            methods.append(Method(title, folder, other, pair_up(folder, other, rules)))
        else:
            raise UsageError(
                f"give --truth, or --side-by-side: {folder} has no test/*/renders, as the output "
                f"of 3D Gaussian Splatting has after render.py"
            )
    titles = [method.name for method in methods]
    if twice := [title for title in titles if titles.count(title) > 1]:
        raise UsageError(f"two methods are named {twice[0]}; tell them apart with NAME=FOLDER")
    return [replace(method, pairing=with_masks(method.pairing, rules)) for method in methods]


def results_paths(methods: Sequence[Method], recipe: Recipe) -> list[Path]:
    """Those of --write-results, which must mean what the trainer's own would, and lose nothing."""
    models = dict.fromkeys(run.parents[1] for method in methods for run in method.runs.values())
    if not models:
        raise UsageError("--write-results needs an output folder of 3D Gaussian Splatting")
    if recipe.convention.name != "3dgs" or recipe.network == "alex":
        raise UsageError("--write-results writes the scores of --like 3dgs and --lpips vgg only")
    paths = [model / name for model in models for name in (_RESULTS, _PER_VIEW)]
    for path in [] if recipe.network else paths:
        if path.is_file() and b'"LPIPS"' in path.read_bytes():
            raise UsageError(f"{path} has LPIPS scores, which would be lost; add --lpips vgg")
    return paths


def results_files(
    methods: Sequence[Method], comparisons: Sequence[Comparison]
) -> Iterator[tuple[Path, bytes | None]]:
    """None for a model that has a view with no score, since the files cannot say so."""
    models: dict[Path, dict[str, Comparison]] = {}
    for method, comparison in zip(methods, comparisons, strict=True):
        for scene, run in method.runs.items():
            part = comparison if scene == "." else comparison.folders[scene]
            models.setdefault(run.parents[1], {})[run.name] = part
    for model, runs in models.items():
        means: dict[str, object] = {}
        views: dict[str, object] = {}
        if any(len(part.scored()) < len(part.results) for part in runs.values()):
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
