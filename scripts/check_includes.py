"""Check that includes point down the layers, as docs/architecture.md describes them."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

PUBLIC, PORTABLE, CORE, BACKENDS = "include", "src/portable", "src/core", "src/backends"
UNITS = "src/units"
FRONT_ENDS = ("bindings", "examples")
# What each part may include, beside its own files.
BELOW = {
    CORE: {PUBLIC, PORTABLE},
    BACKENDS: {PUBLIC, PORTABLE},
    UNITS: {PUBLIC, PORTABLE, CORE, BACKENDS},
    **{front_end: {PUBLIC} for front_end in FRONT_ENDS},
}
BELOW_AN_OPERATOR = {UNITS, *BELOW[UNITS]}
UMBRELLA = "halofuse"
SHARED_FOLDERS = {"ssim": "similarity", "lncc": "similarity"}
LIBTORCH = "include/halofuse/torch"  # A front end among the public headers.
SUFFIXES = {".h", ".cpp", ".cuh"}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def part_of(path: Path) -> str:
    """Each operator is a part, as is each other folder of src/ and of the root."""
    depth = 3 if path.parts[:2] == ("src", "ops") else 2 if path.parts[0] == "src" else 1
    return "/".join(path.parts[:depth])


def operator_of(root: Path, path: Path) -> str | None:
    """An operator's public header has the name of its folder, unless that holds several."""
    name = path.stem if part_of(path) == PUBLIC else Path(part_of(path)).name
    name = SHARED_FOLDERS.get(name, name)
    return name if name == UMBRELLA or (root / "src/ops" / name).is_dir() else None


def objection(root: Path, source: Path, header: Path) -> str | None:
    part = part_of(source)
    below = BELOW_AN_OPERATOR if part.startswith("src/ops/") else BELOW.get(part, set())
    if part_of(header) not in {part, *below}:
        return f"{part} may include only from {', '.join([part, *sorted(below)])}"
    own, other = operator_of(root, source), operator_of(root, header)
    is_front_end = part in FRONT_ENDS or source.as_posix().startswith(LIBTORCH)
    if other not in (None, own) and own != UMBRELLA and not is_front_end:
        return "only front ends and an operator's own files may know it"
    return None


def resolve(root: Path, source: Path, name: str) -> Path | None:
    """The project's file that a compiler would find, if there is one."""
    for folder in (source.parent, root / "include", root / "src"):
        header = (folder / name).resolve()
        if header.is_file() and header.is_relative_to(root):
            return header.relative_to(root)
    return None


def violations(root: Path) -> Iterator[str]:
    folders = (PUBLIC, "src", *FRONT_ENDS)
    found = (path for folder in folders for path in (root / folder).rglob("*"))
    for source in sorted(path for path in found if path.suffix in SUFFIXES):
        path = source.relative_to(root)
        for number, line in enumerate(source.read_text(encoding="utf-8").splitlines(), start=1):
            match = INCLUDE.match(line)
            header = resolve(root, source, match[1]) if match else None
            if header is not None and (reason := objection(root, path, header)):
                yield f"{path}:{number}: includes {header}, but {reason}"


if __name__ == "__main__":
    checkout = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1]
    sys.exit("\n".join(violations(checkout.resolve())) or 0)
