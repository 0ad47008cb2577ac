"""The images in a folder, or those that a pattern with one `*` matches, by the names that pair."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from halofuse.cli.errors import NothingToPairError, UsageError, reason
from halofuse.cli.kinds import FORMATS, VIDEO, is_image, is_video, split

STANDARD_INPUT = Path("-")
# What archivers and file servers leave beside the real files, without hiding it.
_LITTER = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "Thumbs.db", "desktop.ini"})


@dataclass(frozen=True)
class Rules:
    prefer: Sequence[str] = ()
    exclude: Sequence[str] = ()
    suffixes: Sequence[str] = ()
    masks: Path | None = None
    pair_by: str = "name"

    def leaves_out(self, name: str, relative: str) -> bool:
        globs = (composed(glob).rstrip("/") for glob in self.exclude)
        matches = (fnmatchcase(text, glob) for glob in globs for text in (name, relative))
        return name.startswith(".") or name in _LITTER or any(matches)

    def without_suffix(self, stem: str) -> str:
        """The longest one that fits, and that is not the whole of the file's name."""
        stems = [stem.removesuffix(composed(suffix)) for suffix in self.suffixes]
        return min([stem, *(each for each in stems if each.rpartition("/")[2])], key=len)


class File(NamedTuple):
    name: str  # relative to the listing's root
    stem: str  # that without its extension, or what a pattern's * stands for
    path: Path


@dataclass
class Listing:
    """Names have forward slashes and composed accents: macOS decomposes them."""

    source: Path
    images: dict[str, list[File]] = field(default_factory=dict)  # by stem, less any --suffix
    others: list[File] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)  # a message for each such folder

    def files(self) -> list[File]:
        return [file for files in self.images.values() for file in files]


def composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def natural(name: str) -> tuple[list[int | str], str]:
    """A sort key that puts frame 2 before frame 10."""
    parts = re.split("([0-9]+)", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def is_pattern(source: Path) -> bool:
    return "*" in str(source) and not os.path.lexists(source)


def is_many(source: Path) -> bool:
    return is_pattern(source) or source.is_dir()


def root_of(source: Path) -> Path:
    """A folder itself, or the one in which a pattern's * stands."""
    if not is_pattern(source):
        return source
    if str(source).count("*") > 1:
        raise UsageError(f"{source} does not exist, and a pattern has just one *")
    return next(parent for parent in source.parents if "*" not in str(parent))


def check_exists(source: Path) -> None:
    try:
        if source != STANDARD_INPUT:
            root_of(source).stat()
    except OSError as error:
        raise UsageError(f"{root_of(source)}: {reason(error)}") from None


def matches(pattern: Path) -> Iterator[tuple[str, Path]]:
    """What the * stands for, which is a name or a part of one, and the file or folder."""
    root = root_of(pattern)
    starred, *rest = pattern.relative_to(root).parts
    shape = "(.+)".join(map(re.escape, composed(starred).split("*")))
    try:
        entries = sorted(root.iterdir())
    except OSError as error:
        raise UsageError(f"cannot list {root}: {reason(error)}") from None
    for entry in entries:
        found = re.fullmatch(shape, composed(entry.name), re.DOTALL)
        if found and os.path.lexists(path := entry.joinpath(*rest)):
            yield found[1], path


def list_images(source: Path, other: Path, rules: Rules) -> Listing:
    """Links are followed, except back up the tree or into the `other` side or the masks."""
    listing, root = Listing(source), root_of(source)

    def take(path: Path, name: str, label: str, barred: frozenset[str]) -> None:
        if not os.path.isdir(path):
            file = File(name, split(label)[0], path)
            if is_image(name):
                listing.images.setdefault(rules.without_suffix(file.stem), []).append(file)
            else:
                listing.others.append(file)
        elif (real := os.path.realpath(path)) not in barred:
            try:
                visit(path, f"{name}/", f"{label}/", barred | {real})
            except OSError as error:
                listing.unreadable[label] = f"cannot list {path}: {reason(error)}"

    def visit(folder: Path, name: str, label: str, barred: frozenset[str]) -> None:
        for entry in sorted(folder.iterdir()):
            part = composed(entry.name)
            if not rules.leaves_out(part, name + part):
                take(entry, name + part, label + part, barred)

    real_root = Path(os.path.realpath(root))
    others = map(os.path.realpath, (other, rules.masks or root))
    barred = frozenset({*map(str, (real_root, *real_root.parents)), *others})
    if is_pattern(source):
        has_extension = not source.name.endswith("*")
        for star, path in matches(source):
            name = composed(path.relative_to(root).as_posix())
            if not rules.leaves_out(name.partition("/")[0], name):
                extension = split(name)[1] * (has_extension and not os.path.isdir(path))
                take(path, name, star + extension, barred)
    else:
        try:
            visit(root, "", "", barred)
        except OSError as error:
            raise UsageError(f"cannot list {root}: {reason(error)}") from None
    if not listing.images and not listing.unreadable:
        videos = (f"{file.name} {VIDEO}" for file in listing.others if is_video(file.name))
        hint = next(videos, f"halofuse reads {FORMATS}")
        raise NothingToPairError(f"{source} holds no images; {hint}")
    return listing
