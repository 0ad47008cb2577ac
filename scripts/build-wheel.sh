#!/usr/bin/env bash
# Builds an sdist, and a manylinux_2_28 wheel for x86-64, into dist/. conda-forge's toolchain stands
# in for a manylinux container.
#
#   WHEEL_PYTHON   3.10 or 3.11, in place of 3.12, whose wheel serves later Pythons too
source "$(dirname "$0")/common.sh"
folder=$PWD/build/wheel
tools=$folder/toolchain
most_bytes=8000000

conda_environment "$tools" gxx_linux-64=13 sysroot_linux-64=2.28
export PATH=$tools/bin:$PATH
python_environment "$folder/python${WHEEL_PYTHON:=3.12}" "$WHEEL_PYTHON" wheel

export CXX=$tools/bin/x86_64-conda-linux-gnu-g++
# The extension keeps its libstdc++ to itself, so the linker drops what it does not use.
export LDFLAGS="-static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL"
unset LIBRARY_PATH

rm -rf "$folder"/{built,unpacked,packed}
python -m build --no-isolation --sdist --outdir dist
python -m build --no-isolation --wheel --outdir "$folder/built" -Cbuild-dir="$folder/build"

# That compiler records its own folder as a place to load libraries from.
wheel unpack --dest "$folder/unpacked" "$folder"/built/*.whl
patchelf --remove-rpath "$folder"/unpacked/*/halofuse/_core*.so
mkdir "$folder/packed"
wheel pack --dest-dir "$folder/packed" "$folder"/unpacked/*

name=$(basename "$folder"/packed/*.whl)
auditwheel repair --plat manylinux_2_28_x86_64 --only-plat --wheel-dir dist "$folder/packed/$name"
wheel=dist/${name/%linux_x86_64.whl/manylinux_2_28_x86_64.whl}
bytes=$(wc -c <"$wheel")
echo "$wheel: $bytes bytes"
((bytes < most_bytes))
