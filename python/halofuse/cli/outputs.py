"""Files that are written whole or not at all, and never over an input."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from halofuse.cli.errors import UsageError
from halofuse.cli.pairing import EXTENSIONS, Pair, Pairing


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _is_stream(path: Path) -> bool:
    """Such as a pipe or /dev/null, which must not be replaced."""
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def write_whole(path: Path, content: bytes) -> None:
    if _is_stream(path):
        path.write_bytes(content)
        return
    target = _real(path)  # A link stays a link.
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".halofuse-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        with suppress(OSError):
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def map_paths(place: Path | None, a: Path, b: Path, pairs: Sequence[Pair]) -> dict[Pair, Path]:
    if place is None:
        return {}
    if place.suffix.lower() in EXTENSIONS and not place.is_dir():
        if a.is_dir() or place.suffix.lower() != ".png":
            raise UsageError(f"--map takes a folder or, for two files, a .png; got {place}")
        return {pairs[0]: place}
    for folder in (a, b):
        if folder.is_dir() and _real(place).is_relative_to(_real(folder)):
            raise UsageError(f"--map {place} is within {folder}, where maps would pass for inputs")
    return {pair: place / f"{pair.stem}.png" for pair in pairs if pair.error is None}


def _identity(path: Path) -> object:
    """The same for every name of a file, through links and on a disk that ignores case."""
    with suppress(OSError):
        if (status := path.stat()).st_ino:
            return status.st_dev, status.st_ino
    return _real(path)


def _check_writable(flag: str, path: Path) -> None:
    if os.path.isdir(path):
        raise UsageError(f"{flag}: {path} is a folder")
    if os.path.exists(path) and not os.access(path, os.W_OK):
        raise UsageError(f"{flag}: {path} is read-only")
    folder = next(parent for parent in _real(path).parents if os.path.exists(parent))
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise UsageError(f"{flag}: cannot write {path}, since {folder} is not a writable folder")


def check_outputs(documents: Mapping[str, Path], maps: Sequence[Path], pairing: Pairing) -> None:
    """Refuse now what would lose data, or fail after all the work. `documents` is by flag."""
    owners = {_identity(path): f"the input {path}" for path in pairing.images}
    for flag, path in [*documents.items(), *(("--map", path) for path in maps)]:
        if _is_stream(path):
            continue
        if (identity := _identity(path)) in owners:
            raise UsageError(f"{flag} {path} would overwrite {owners[identity]}")
        owners[identity] = f"what {flag} writes"
        if flag != "--map" and path.suffix.lower() in EXTENSIONS:
            raise UsageError(f"{flag} writes text, but {path} is an image's name")
        _check_writable(flag, path)
