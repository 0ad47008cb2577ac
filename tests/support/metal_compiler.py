"""Checks a Metal shader for what Clang, which compiles it for the executor, would let through."""

import re
import subprocess

from support import emulator

FLAGS = emulator.FOLDER / "metal" / "clang-flags.txt"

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


def _front_end(source, *flags):
    command = [emulator.clang(), f"@{FLAGS}", f"-I{FLAGS.parent}", *flags, "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise ShaderError(done.stderr[:4000])
    return done.stdout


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
