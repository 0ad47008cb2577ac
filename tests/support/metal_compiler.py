"""Compiles Metal shader text for the CPU, and checks what that compiler alone would let through."""

import hashlib
import os
import platform
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from filelock import FileLock

EMULATION = Path(__file__).parent.parent / "emulation"
FLAGS = EMULATION / "metal" / "clang-flags.txt"
CACHE = Path(__file__).parents[2] / "build" / "metal-executor"
MISSING = (
    "The Metal executor needs Clang 14 or later, as `clang` or in $CLANG, and `c++`, on x86-64 "
    "Linux (apt-get install clang g++). HALOFUSE_TEST_BACKENDS=cpu,cuda runs the suite without it."
)

# Metal refuses these, and C++ for OpenCL does not; they are found in Clang's syntax tree. There, a
# pointer or a reference with no address space is "generic". So is `this`, which in Metal can only
# be a thread's. The nameless parameters of implicit constructors are not ours.
_NOT_METAL = {
    "a lambda": r"LambdaExpr[^\n]*",
    "no address space": r"(?:Var|Field)Decl [^\n']* [a-z_]\w*(?<! used) '[^'\n]*__generic[^\n]*",
    "a cast with no address space": r"(?:CStyle|CXX\w+)CastExpr [^\n']*'[^'\n]*__generic[^'\n]*\*'",
    "a struct copied or called outside thread memory": (
        r"<AddressSpaceConversion>\n[^\n']*'(?:const )?__(?:local|global|constant)[^\n]*"
    ),
    "long long": r"(?:Var|Field)Decl [^\n']*'[^'\n]*long long[^\n]*",
}


class ShaderError(SyntaxError):
    """torch raises SyntaxError for a shader that does not compile."""


def clang():
    return shutil.which(os.environ.get("CLANG", "clang"))


def is_supported():
    return platform.system() == "Linux" and platform.machine() == "x86_64"


def _run(command, source=None):
    done = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise ShaderError(done.stderr[:4000])
    return done.stdout


def _front_end(source, *flags):
    if clang() is None:
        raise RuntimeError(MISSING)
    return _run([clang(), f"@{FLAGS}", f"-I{FLAGS.parent}", *flags, "-"], source)


def check_subset(source):
    if not source.isascii():
        raise ShaderError("the source is not ASCII")
    tree = _front_end(source, "-fsyntax-only", "-Xclang", "-ast-dump", "-fno-color-diagnostics")
    for complaint, pattern in _NOT_METAL.items():
        if found := re.search(pattern, tree):
            raise ShaderError(f"{complaint}: {found.group()}")


def preprocessed(source, *flags):
    return _front_end(source, "-E", "-P", *flags)


def signatures(source):
    """For each kernel, the address space and the attribute of each of its parameters."""
    text = preprocessed(source, "-DKEEP_METAL_KEYWORDS")
    return {
        name: re.findall(r"(\w+) [^\[]*\[\[(.*?)\]\]", parameters)
        for name, parameters in re.findall(
            r"kernel void (\w+)\((.*?\]\])\s*\)\s*\{", text, re.DOTALL
        )
    }


def build(source):
    """Return a shared library of the source's kernels and the executor."""
    runtime = [EMULATION / "metal" / "executor.cpp", EMULATION / "fibers.cpp"]
    inputs = [*runtime, EMULATION / "metal" / "metal_stdlib", FLAGS, Path(__file__)]
    digest = hashlib.sha256(b"".join([source.encode(), *(path.read_bytes() for path in inputs)]))
    library = CACHE / f"{digest.hexdigest()[:16]}.so"
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(library.with_suffix(".lock")), tempfile.TemporaryDirectory(dir=CACHE) as folder:
        if not library.exists():
            check_subset(source)
            kernels, linked = Path(folder, "kernels.o"), Path(folder, "library.so")
            _front_end(source, "-c", "-o", kernels)
            # Threadgroup variables are the only writable data, and the executor poisons them.
            _run(["objcopy", "--rename-section", ".bss=threadgroup_memory", kernels])
            _run(["c++", "-std=c++20", "-O2", "-fPIC", "-shared", kernels, *runtime, "-o", linked])
            linked.rename(library)
    return library
