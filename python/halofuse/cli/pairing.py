"""Which file in one folder goes with which in the other."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from halofuse.cli.errors import UsageError, reason

FORMATS = "PNG, JPEG, TIFF, WebP, BMP, GIF, EXR, PNM and .npy"
EXTENSIONS = frozenset(
    {".png", ".apng", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".webp", ".bmp", ".gif"}
    | {".exr", ".pbm", ".pgm", ".ppm", ".pnm", ".pfm", ".npy"}
)
# What archivers and file servers leave beside the real files, without hiding it.
_LITTER = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "Thumbs.db", "desktop.ini"})


@dataclass(frozen=True, slots=True)
class Pair:
    """`name` is the relative path in A, or failing that in B. `stem` is unique among the pairs."""

    name: str
    stem: str
    a: Path | None
    b: Path | None
    error: str | None = None


@dataclass
class _Folder:
    """Paths are relative, with forward slashes and composed accents: macOS decomposes them."""

    root: Path
    images: dict[str, list[tuple[str, Path]]] = field(default_factory=dict)  # by stem
    others: list[str] = field(default_factory=list)
    unreadable: list[Pair] = field(default_factory=list)
    lookalikes: dict[str, str] = field(default_factory=dict)  # by _likeness


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _split(name: str) -> tuple[str, str]:
    stem, extension = os.path.splitext(name)
    return stem, extension.lower()


def _natural(name: str) -> tuple[list[int | str], str]:
    """A sort key that puts frame 2 before frame 10."""
    parts = re.split("([0-9]+)", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def _likeness(stem: str) -> str:
    """The same for names that differ only in case, spaces and leading zeros."""
    return re.sub(r"\s|(?<![0-9])0+(?=[0-9])", "", stem.casefold())


def _list(root: Path, other_root: Path, exclude: Sequence[str]) -> _Folder:
    folder = _Folder(root)

    def is_left_out(name: str, relative: str) -> bool:
        matches = (fnmatchcase(text, glob) for glob in exclude for text in (name, relative))
        return name.startswith(".") or name in _LITTER or any(matches)

    def visit(path: Path, prefix: str, barred: frozenset[str]) -> None:
        """Links are followed, except back up the tree or into the other side."""
        for entry in sorted(path.iterdir()):
            name = _composed(entry.name)
            relative = prefix + name
            stem, extension = _split(relative)
            if is_left_out(name, relative):
                continue
            if os.path.isdir(entry):
                if (real := os.path.realpath(entry)) in barred:
                    continue
                try:
                    visit(entry, f"{relative}/", barred | {real})
                except OSError as error:
                    message = f"cannot list {entry}: {reason(error)}"
                    folder.unreadable.append(Pair(relative, relative, None, None, message))
                continue
            if extension in EXTENSIONS:
                folder.images.setdefault(stem, []).append((relative, entry))
            else:
                folder.others.append(relative)
            folder.lookalikes[_likeness(stem)] = relative

    real_root = Path(os.path.realpath(root))
    barred = {*map(str, (real_root, *real_root.parents)), os.path.realpath(other_root)}
    try:
        visit(root, "", frozenset(barred))
    except OSError as error:
        raise UsageError(f"cannot list {root}: {reason(error)}") from None
    if not folder.images:
        raise UsageError(f"{root} holds no images; halofuse reads {FORMATS}")
    return folder


def _missing(stem: str, folder: _Folder) -> str:
    message = f"no partner in {folder.root}"
    if (near := folder.lookalikes.get(_likeness(stem))) is None:
        return message
    why = "whose name differs" if _split(near)[1] in EXTENSIONS else "which is no format read here"
    return f"{message}; it has {near}, {why}"


def _preferred(files: list[tuple[str, Path]], prefer: Sequence[str]) -> list[tuple[str, Path]]:
    for extension in prefer:
        if chosen := [file for file in files if _split(file[0])[1] == extension]:
            return chosen
    return files


def _pairs_of(stem: str, a: _Folder, b: _Folder, prefer: Sequence[str]) -> Iterator[Pair]:
    in_a, in_b = (_preferred(folder.images.get(stem, []), prefer) for folder in (a, b))
    if not in_b:
        yield from (Pair(name, name, path, None, _missing(stem, b)) for name, path in in_a)
    elif not in_a:
        yield from (Pair(name, name, None, path, _missing(stem, a)) for name, path in in_b)
    elif len(in_a) == len(in_b) == 1:
        yield Pair(in_a[0][0], stem, in_a[0][1], in_b[0][1])
    else:
        # Several files a side pair off only if their extensions match one to one.
        of_a, of_b = ({_split(file[0])[1]: file for file in files} for files in (in_a, in_b))
        if of_a.keys() == of_b.keys() and len(of_a) == len(in_a) == len(in_b):
            for extension, (name, path) in of_a.items():
                yield Pair(name, name, path, of_b[extension][1])
            return
        files, kinds = (in_a, of_a) if len(in_a) > len(in_b) else (in_b, of_b)
        remedy = (
            f"choose with --prefer {' or '.join(kind[1:] for kind in kinds)}"
            if len(kinds) == len(files)
            else "rename one"
        )
        listed = " and ".join(str(path) for _, path in files)
        yield Pair(in_a[0][0], stem, None, None, f"{listed} have the same name; {remedy}")


@dataclass(frozen=True)
class Pairing:
    pairs: list[Pair]
    images: list[Path]  # all that were found, paired or not
    passed_over: list[str]  # visible files of other kinds


def pair_up(a: Path, b: Path, prefer: Sequence[str], exclude: Sequence[str]) -> Pairing:
    for path in (a, b):
        try:
            path.stat()
        except OSError as error:
            raise UsageError(f"{path}: {reason(error)}") from None
    if a.is_dir() != b.is_dir():
        folder, file = (a, b) if a.is_dir() else (b, a)
        raise UsageError(f"give two files or two folders; {folder} is a folder and {file} is not")
    if not a.is_dir():
        name = _composed(a.name)
        return Pairing([Pair(name, _split(name)[0], a, b)], [a, b], [])

    globs = [_composed(glob).rstrip("/") for glob in exclude]
    sides = _list(a, b, globs), _list(b, a, globs)
    stems = sides[0].images.keys() | sides[1].images.keys()
    pairs = [pair for stem in stems for pair in _pairs_of(stem, *sides, prefer)]
    pairs += [pair for side in sides for pair in side.unreadable]
    return Pairing(
        sorted(pairs, key=lambda pair: _natural(pair.name)),
        [path for side in sides for files in side.images.values() for _, path in files],
        [str(side.root / name) for side in sides for name in side.others],
    )
