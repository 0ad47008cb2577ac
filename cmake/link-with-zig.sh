#!/usr/bin/env bash
# Runs a link command for macOS in terms that Zig knows. It makes no bundles, and it reads no
# response file, in which nanobind lists the symbols that Python will bring.
set -- "${@/#-bundle/-shared}"
exec "${@/#-Wl,@*/-Wl,-undefined,dynamic_lookup}"
