#!/usr/bin/env bash
# Builds an sdist, and a manylinux_2_28 wheel for x86-64 with the CUDA kernels, into dist/.
#
# conda-forge's toolchain stands in for a manylinux container. It has CUDA 12, because drivers for
# CUDA 12 and 13 both run what that builds.
#
#   CUDAARCHS      the GPUs, in place of every family from Turing on
#   WHEEL_PYTHON   3.10 or 3.11, in place of 3.12, whose wheel serves later Pythons too
source "$(dirname "$0")/common.sh"
folder=$PWD/build/wheel
tools=$folder/toolchain
architectures=${CUDAARCHS:-75-real;80-real;90;100-real;120-real}
most_bytes=100000000 # PyPI's limit

conda_environment "$tools" cuda-nvcc=12.9 cuda-cudart-static=12.9 gxx_linux-64=13 \
  sysroot_linux-64=2.28
export PATH=$tools/bin:$PATH
python_environment "$folder/python${WHEEL_PYTHON:=3.12}" "$WHEEL_PYTHON" wheel

export CXX=$tools/bin/x86_64-conda-linux-gnu-g++ CUDACXX=$tools/bin/nvcc
export CUDAHOSTCXX=$CXX LDFLAGS="-static-libstdc++ -static-libgcc"
unset LIBRARY_PATH

rm -rf "$folder"/{built,unpacked,packed}
python -m build --no-isolation --sdist --outdir dist
python -m build --no-isolation --wheel --outdir "$folder/built" -Cbuild-dir="$folder/build" \
  -Ccmake.define.HALOFUSE_CUDA=ON -Ccmake.define.CMAKE_CUDA_ARCHITECTURES="$architectures"

# That compiler records its own folder as a place to load libraries from.
wheel unpack --dest "$folder/unpacked" "$folder"/built/*.whl
patchelf --remove-rpath "$folder"/unpacked/*/halofuse/_core*.so
mkdir "$folder/packed"
wheel pack --dest-dir "$folder/packed" "$folder"/unpacked/*

name=$(basename "$folder"/packed/*.whl)
auditwheel repair --plat manylinux_2_28_x86_64 --only-plat --wheel-dir dist "$folder/packed/$name"
wheel=dist/${name/%linux_x86_64.whl/manylinux_2_28_x86_64.whl}
bytes=$(wc -c <"$wheel")
echo "$wheel: $bytes bytes, for $architectures"
((bytes < most_bytes))
