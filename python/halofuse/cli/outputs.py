"""Files that are written whole or not at all, and never over an input."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from halofuse.cli.arguments import STANDARD_OUTPUT
from halofuse.cli.console import Console
from halofuse.cli.errors import UsageError, reason
from halofuse.cli.kinds import is_image
from halofuse.cli.listing import is_many, is_pattern, root_of
from halofuse.cli.pairing import Pair


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def descriptor_of(path: Path) -> int | None:
    """The one that a name such as /dev/stderr stands for. Behind it may be somebody's log."""
    if not os.path.exists(path):
        return None
    if _real(path.parent) == _real(Path("/dev/fd")):
        return int(path.name)
    return descriptor_of(path.parent / path.readlink()) if path.is_symlink() else None


def _is_stream(path: Path) -> bool:
    """Such as a pipe or /dev/null, which must not be replaced."""
    is_special = os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)
    return is_special or descriptor_of(path) is not None


def write_whole(path: Path, content: bytes) -> None:
    if _is_stream(path):
        descriptor = descriptor_of(path)
        with open(path if descriptor is None else os.dup(descriptor), "wb") as stream:
            stream.write(content)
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
    if is_image(place.name) and not place.is_dir():
        if is_many(a) or is_many(b) or place.suffix.lower() != ".png":
            raise UsageError(f"--map takes a folder or, for two files, a .png; got {place}")
        return {pairs[0]: place}
    for folder in (a, b):
        is_among = is_pattern(folder) and _real(place) == _real(root_of(folder))
        if is_among or (folder.is_dir() and _real(place).is_relative_to(_real(folder))):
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


def write_or_say(path: Path, content: bytes, console: Console) -> bool:
    try:
        write_whole(path, content)
    except OSError as error:
        console.say("error", f"cannot write {path}: {reason(error)}")
        return False
    return True


class Documents:
    """Where each flag's document goes, if anywhere: to a file, or to standard output."""

    def __init__(self, places: Mapping[str, Path | str | None]) -> None:
        self.files = {flag: place for flag, place in places.items() if isinstance(place, Path)}
        self.printed = [flag for flag, place in places.items() if place == STANDARD_OUTPUT]
        if len(self.printed) > 1:
            raise UsageError(f"{' and '.join(self.printed)} cannot both be printed; name a file")

    def check(self, others: Sequence[tuple[str, Path]], inputs: Sequence[Path]) -> None:
        """Refuse now what would lose data, or fail after all the work. `others` are by flag."""
        owners = {_identity(path): f"the input {path}" for path in inputs}
        for flag, path in [*self.files.items(), *others]:
            if _is_stream(path):
                continue
            if (identity := _identity(path)) in owners:
                raise UsageError(f"{flag} {path} would overwrite {owners[identity]}")
            owners[identity] = f"what {flag} writes"
            if flag != "--map" and is_image(path.name):
                raise UsageError(f"{flag} writes text, but {path} is an image's name")
            _check_writable(flag, path)

    def write(self, makers: Mapping[str, Callable[[], bytes]], console: Console) -> bool:
        """Whether every file was written."""
        written = [write_or_say(path, makers[flag](), console) for flag, path in self.files.items()]
        for flag in self.printed:
            console.write(makers[flag]())
        return all(written)
