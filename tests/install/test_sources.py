"""What can be seen of MSVC's objections without MSVC."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
# Each of these asks which compiler it has.
MAY_USE_EXTENSIONS = {
    "src/backends/cpu/instruction_sets.cpp",
    "src/backends/cpu/intrinsics.h",
    "src/portable/qualifiers.h",
}
# NVRTC has __builtin_assume on every system.
EXTENSION = re.compile(r"__attribute__|__builtin_(?!assume\()|__int128|_Float16|\bssize_t|\bM_PI\b")


def test_gnu_extensions_stay_in_the_files_that_guard_them():
    found = {
        path.relative_to(ROOT).as_posix()
        for folder in ("include", "src", "bindings", "examples", "tests/cpp")
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".h", ".cpp", ".cuh") and EXTENSION.search(path.read_text("utf-8"))
    }
    assert found <= MAY_USE_EXTENSIONS
    assert "src/portable/qualifiers.h" in found
