#!/usr/bin/env bash
# Builds an sdist, and a manylinux_2_28 wheel for x86-64 with the CUDA kernels, into dist/.
#
# conda-forge's toolchain stands in for a manylinux container. It has CUDA 12, because drivers for
# CUDA 12 and 13 both run what that builds. It and the build folder are kept in build/wheel.
#
#   CUDAARCHS      the GPUs, in place of every family from Turing on
#   WHEEL_PYTHON   3.10 or 3.11, in place of 3.12, whose wheel serves later Pythons too
set -euo pipefail
cd "$(dirname "$0")/.."

folder=$PWD/build/wheel
tools=$folder/toolchain
python=$folder/python${WHEEL_PYTHON:=3.12}/bin/python
architectures=${CUDAARCHS:-75-real;80-real;90;100-real;120-real}
most_bytes=100000000 # PyPI's limit

create() {
  command -v micromamba >/dev/null || {
    echo "This needs micromamba, to install its compilers from conda-forge." >&2
    exit 1
  }
  micromamba create --yes --quiet --override-channels --channel conda-forge --prefix "$@"
}
[[ -x $tools/bin/nvcc ]] ||
  create "$tools" cuda-nvcc=12.9 cuda-cudart-static=12.9 gxx_linux-64=13 sysroot_linux-64=2.28
[[ -x $python ]] || create "${python%/bin/python}" "python=$WHEEL_PYTHON" 'pip>=25.1'
unset PYTHONPATH LIBRARY_PATH
"$python" -m pip install --quiet --root-user-action ignore --group wheel

export PATH=${python%/python}:$tools/bin:$PATH
export CXX=$tools/bin/x86_64-conda-linux-gnu-g++ CUDACXX=$tools/bin/nvcc
export CUDAHOSTCXX=$CXX LDFLAGS="-static-libstdc++ -static-libgcc"

rm -rf "$folder/unrepaired"
"$python" -m build --no-isolation --sdist --outdir dist
"$python" -m build --no-isolation --wheel --outdir "$folder/unrepaired" \
  -Cbuild-dir="$folder/build" -Ccmake.define.HALOFUSE_CUDA=ON \
  -Ccmake.define.CMAKE_CUDA_ARCHITECTURES="$architectures"
wheel=$(find "$folder/unrepaired" -name '*.whl')

auditwheel repair --plat manylinux_2_28_x86_64 --only-plat --wheel-dir dist "$wheel"
wheel=dist/$(basename "${wheel/%linux_x86_64.whl/manylinux_2_28_x86_64.whl}")
bytes=$(wc -c <"$wheel")
echo "$wheel: $bytes bytes, for $architectures"
((bytes < most_bytes))
