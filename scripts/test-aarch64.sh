#!/usr/bin/env bash
# Cross-builds the C++ tests for 64-bit Arm, and runs the NEON kernels under qemu-user.
# Arguments go to cmake.
set -euo pipefail
cd "$(dirname "$0")/.."

if ! command -v aarch64-linux-gnu-g++ >/dev/null || ! command -v qemu-aarch64 >/dev/null; then
  echo "This needs a cross compiler and qemu: apt-get install g++-aarch64-linux-gnu qemu-user" >&2
  exit 1
fi

# The host's GoogleTest is no use here. Debian ships its source too; failing that, it is fetched.
if [[ -d /usr/src/googletest ]]; then
  set -- -DFETCHCONTENT_SOURCE_DIR_GTEST=/usr/src/googletest "$@"
fi

export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(getconf _NPROCESSORS_ONLN)}
cmake -S . -B build/aarch64 --toolchain cmake/aarch64-linux-gnu.cmake -DHALOFUSE_CUDA=OFF \
  -DHALOFUSE_TESTS=ON "$@"
cmake --build build/aarch64 --target halofuse_tests
# The sweeps are named after the instruction set that the library reports.
ctest --test-dir build/aarch64 --show-only | grep /neon >/dev/null
ctest --test-dir build/aarch64 --output-on-failure --parallel "$CMAKE_BUILD_PARALLEL_LEVEL"
