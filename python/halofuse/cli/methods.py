"""The rows of a table: folders or patterns, the branches of a tree, or a trainer's models."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from halofuse.cli import splatting
from halofuse.cli.errors import NothingToPairError, UsageError
from halofuse.cli.listing import Rules, check_exists, is_many, is_pattern, natural
from halofuse.cli.pairing import Pairing, pair_up, with_masks


@dataclass(frozen=True)
class Method:
    name: str
    folder: Path
    truth: Path
    pairing: Pairing
    runs: splatting.Runs = field(default_factory=dict)

    @property
    def has_pairs(self) -> bool:
        return any(pair.a and pair.b for pair in self.pairing.pairs)


def _whole(path: Path) -> Path:
    """With a name even if it is "." or "..", and with its links left as they are."""
    return Path(os.path.abspath(path))


def _given(word: str) -> tuple[str | None, Path]:
    """A folder may have "=" in its own name, as those of a parameter sweep do."""
    name, _, place = word.partition("=")
    start = os.path.dirname(word.partition("*")[0]) if "*" in word else word
    if os.path.exists(start) or not (name and place):
        name, place = "", word
    if not place:
        raise UsageError("expected a method's folder; got nothing")
    check_exists(source := Path(os.path.expanduser(place)))
    if not is_many(source):
        raise UsageError(f"{source} is not a folder; for two files, use halofuse compare")
    return name or None, source


def _names(folders: Sequence[Path]) -> dict[Path, str]:
    """The fewest last parts of their paths that tell them all apart."""
    parts = {folder: _whole(folder).parts for folder in folders}
    distinct, count = len(set(parts.values())), 1
    while len({each[-count:] for each in parts.values()}) < distinct:
        count += 1
    return {folder: Path(*each[-count:]).as_posix() for folder, each in parts.items()}


def _branches(tree: Path, truth: Path, rules: Rules) -> list[Method]:
    """The methods of a folder that holds them all, as scene/method/ or as method/scene/."""

    def names(pattern: str) -> list[str]:
        found = (path.relative_to(tree).parts for path in tree.glob(pattern) if path.is_dir())
        kept = {parts[-1] for parts in found if not any(rules.leaves_out(p, p) for p in parts)}
        return sorted(kept, key=natural)

    layouts = []
    for sources in ([tree / "*" / n for n in names("*/*")], [tree / n for n in names("*")]):
        methods = []
        for source in sources:
            with suppress(NothingToPairError):  # It holds no images, or is the truth.
                methods.append(Method(source.name, source, truth, pair_up(source, truth, rules)))
        if any(method.has_pairs for method in methods):
            layouts.append(methods)
    if len(layouts) > 1:
        raise UsageError(
            f"{tree} could be scene/method/ or method/scene/; name each method, "
            f"as '{tree / '*' / 'METHOD'}' or as {tree / 'METHOD'}"
        )
    return layouts[0] if layouts else []


def find_methods(
    words: Sequence[str], truth: Path | None, side_by_side: bool, rules: Rules
) -> list[Method]:
    if truth and side_by_side:
        raise UsageError("--side-by-side files hold their own truth; leave out --truth")
    # A method is a name, if it was given one, and a folder. Its scenes are the trainer's, if any.
    found: dict[tuple[str | None, Path], dict[str, list[Path]]] = {}
    for name, folder in map(_given, words):
        if runs := splatting.runs_in(folder, rules):
            # Like metrics.py's arguments, the models in one folder are the scenes of one method.
            model = _whole(folder)
            key, scene = ((name, folder), ".") if name else ((None, model.parent), model.name)
            found.setdefault(key, {})[scene] = runs
            continue
        found[name, folder] = splatting.scenes_in(folder, rules)

    methods, names = [], _names([folder for name, folder in found if name is None])
    for (name, folder), scenes in found.items():
        title = name or names[folder]
        if scenes:
            for label, row in splatting.by_iteration(scenes).items():
                common = Path(os.path.commonpath([_whole(run) for run in row.values()]))
                pairing = splatting.pair_runs(row, truth, rules)
                methods.append(Method(title + label, common, truth or common, pairing, row))
        elif truth or side_by_side:
            method = Method(title, folder, truth or folder, pair_up(folder, truth, rules))
            is_tree = len(found) == 1 and not (name or is_pattern(folder) or method.has_pairs)
            methods += (truth and is_tree and _branches(folder, truth, rules)) or [method]
        else:
            raise UsageError(
                f"give --truth, or --side-by-side: {folder} has no test/*/renders, as the output "
                f"of 3D Gaussian Splatting has after render.py. For models in scene/method/, "
                f"give each method as '{Path(folder.name, '*', 'METHOD')}'"
            )
    titles = [method.name for method in methods]
    if twice := [title for title in titles if titles.count(title) > 1]:
        raise UsageError(f"two methods are named {twice[0]}; tell them apart with NAME=FOLDER")
    return [replace(method, pairing=with_masks(method.pairing, rules)) for method in methods]
