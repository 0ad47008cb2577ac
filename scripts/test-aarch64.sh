#!/usr/bin/env bash
# Cross-builds the C++ tests for 64-bit Arm, and runs the NEON kernels under qemu-user.
# Arguments go to cmake.
source "$(dirname "$0")/common.sh"
need "apt-get install g++-aarch64-linux-gnu qemu-user" aarch64-linux-gnu-g++ qemu-aarch64

cross_configure build/aarch64 aarch64-linux-gnu "$@"
cmake --build build/aarch64 --target halofuse_tests
# The sweeps are named after the instruction set that the library reports.
ctest --test-dir build/aarch64 --show-only | grep /neon >/dev/null
ctest --test-dir build/aarch64 --output-on-failure --parallel "$CMAKE_BUILD_PARALLEL_LEVEL"
