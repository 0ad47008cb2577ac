"""Which file in one folder goes with which in the other."""

from __future__ import annotations

import mimetypes
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

from halofuse.cli.errors import UsageError, reason

FORMATS = "PNG, JPEG, TIFF, WebP, AVIF, JPEG XL, JPEG 2000, BMP, GIF, EXR, PNM and .npy"
VIDEO = "is a video; write its frames to a folder first, as with `ffmpeg -i VIDEO frames/%05d.png`"
EXTENSIONS = frozenset(
    {".png", ".apng", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".webp", ".bmp", ".gif"}
    | {".exr", ".pbm", ".pgm", ".ppm", ".pnm", ".pfm", ".npy"}
    | {".avif", ".jxl", ".jp2", ".j2k", ".j2c", ".jpf", ".jpx"}
)
STANDARD_INPUT = Path("-")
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
    mask: Path | None = None

    @property
    def folder(self) -> str:
        """The first-level one, or "." for a file at the top."""
        return self.name.partition("/")[0] if "/" in self.name else "."


@dataclass(frozen=True)
class Rules:
    prefer: Sequence[str] = ()
    exclude: Sequence[str] = ()
    suffixes: Sequence[str] = ()
    masks: Path | None = None

    def leaves_out(self, name: str, relative: str) -> bool:
        globs = (_composed(glob).rstrip("/") for glob in self.exclude)
        matches = (fnmatchcase(text, glob) for glob in globs for text in (name, relative))
        return name.startswith(".") or name in _LITTER or any(matches)

    def without_suffix(self, stem: str) -> str:
        """The longest one that fits, and that is not the whole of the file's name."""
        stems = [stem.removesuffix(_composed(suffix)) for suffix in self.suffixes]
        return min([stem, *(each for each in stems if each.rpartition("/")[2])], key=len)


@dataclass
class _Folder:
    """Paths are relative, with forward slashes and composed accents: macOS decomposes them."""

    root: Path
    images: dict[str, list[tuple[str, Path]]] = field(default_factory=dict)  # by stem
    others: list[str] = field(default_factory=list)
    unreadable: list[Pair] = field(default_factory=list)
    lookalikes: dict[str, str] = field(default_factory=dict)  # by _likeness

    def paths(self) -> list[Path]:
        return [path for files in self.images.values() for _, path in files]


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _split(name: str) -> tuple[str, str]:
    stem, extension = os.path.splitext(name)
    return stem, extension.lower()


def natural(name: str) -> tuple[list[int | str], str]:
    """A sort key that puts frame 2 before frame 10."""
    parts = re.split("([0-9]+)", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def _likeness(stem: str) -> str:
    """The same for names that differ only in case, spaces and leading zeros."""
    return re.sub(r"\s|(?<![0-9])0+(?=[0-9])", "", stem.casefold())


def _is_video(name: str) -> bool:
    return (mimetypes.guess_type(name)[0] or "").startswith("video/")


def _list(root: Path, other_root: Path, rules: Rules) -> _Folder:
    folder = _Folder(root)

    def visit(path: Path, prefix: str, barred: frozenset[str]) -> None:
        """Links are followed, except back up the tree or into the other side or the masks."""
        for entry in sorted(path.iterdir()):
            name = _composed(entry.name)
            relative = prefix + name
            stem, extension = _split(relative)
            stem = rules.without_suffix(stem)
            if rules.leaves_out(name, relative):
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
    others = map(os.path.realpath, (other_root, rules.masks or root))
    barred = {*map(str, (real_root, *real_root.parents)), *others}
    try:
        visit(root, "", frozenset(barred))
    except OSError as error:
        raise UsageError(f"cannot list {root}: {reason(error)}") from None
    if not folder.images:
        videos = (f"{name} {VIDEO}" for name in folder.others if _is_video(name))
        raise UsageError(f"{root} holds no images; {next(videos, f'halofuse reads {FORMATS}')}")
    return folder


def _missing(stem: str, folder: _Folder) -> str:
    message = f"no partner in {folder.root}"
    if (near := folder.lookalikes.get(_likeness(stem))) is None:
        start = stem.rfind("/") + 1
        ends = (end for end in range(len(stem) - 1, start, -1) if not stem[end].isdigit())
        if end := next((end for end in ends if stem[:end] in folder.images), None):
            partner = folder.images[stem[:end]][0][0]
            return f"{message}; --suffix={stem[end:]} would pair it with {partner}"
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


def check_exists(path: Path) -> None:
    try:
        if path != STANDARD_INPUT:
            path.stat()
    except OSError as error:
        raise UsageError(f"{path}: {reason(error)}") from None


def pair_up(a: Path, b: Path, rules: Rules) -> Pairing:
    check_exists(a)
    check_exists(b)
    if a.is_dir() != b.is_dir():
        folder, file = (a, b) if a.is_dir() else (b, a)
        if _is_video(file.name):
            raise UsageError(f"{file} {VIDEO}")
        raise UsageError(f"give two files or two folders; {folder} is a folder and {file} is not")
    if not a.is_dir():
        name = _composed(a.name)
        return Pairing([Pair(name, rules.without_suffix(_split(name)[0]), a, b)], [a, b], [])

    sides = [_list(a, b, rules)] + ([] if a == b else [_list(b, a, rules)])
    stems = sides[0].images.keys() | sides[-1].images.keys()
    pairs = [pair for stem in stems for pair in _pairs_of(stem, sides[0], sides[-1], rules.prefer)]
    pairs += [pair for side in sides for pair in side.unreadable]
    return Pairing(
        sorted(pairs, key=lambda pair: natural(pair.name)),
        [path for side in sides for path in side.paths()],
        [str(side.root / name) for side in sides for name in side.others],
    )


def with_masks(pairing: Pairing, rules: Rules) -> Pairing:
    """From a folder, by name, or one file for every pair."""
    if (root := rules.masks) is None:
        return pairing
    check_exists(root)
    if not root.is_dir():
        pairs = [replace(pair, mask=root) for pair in pairing.pairs]
        return replace(pairing, pairs=pairs, images=[*pairing.images, root])
    folder = _list(root, root, replace(rules, exclude=()))

    def masked(pair: Pair) -> Pair:
        if pair.error or pair.b is None:
            return pair
        # COLMAP names the mask of x.jpg x.jpg.png.
        found = folder.images.get(pair.stem) or folder.images.get(pair.stem + pair.b.suffix, [])
        masks = [path for _, path in _preferred(found, rules.prefer)]
        if len(masks) == 1:
            return replace(pair, mask=masks[0])
        several = f"{' and '.join(map(str, masks))} could each be its mask; choose with --prefer"
        return replace(pair, error=several if masks else f"no mask in {root}")

    pairs = [masked(pair) for pair in pairing.pairs]
    return replace(pairing, pairs=pairs, images=[*pairing.images, *folder.paths()])
