#!/usr/bin/env bash
# Compiles and links the library, the C++ tests and the Python extension for macOS on Arm, from
# Linux. Nothing here can run them, so they are not optimised. Arguments go to cmake.
source "$(dirname "$0")/common.sh"
folder=$PWD/build/macos
python_environment "$folder/tools" 3.12 cross
export ZIG_GLOBAL_CACHE_DIR=$folder/zig ZIG_LOCAL_CACHE_DIR=$folder/zig

# The host's Python headers serve: both systems are LP64, and an extension links no libpython.
cross_configure "$folder/build" aarch64-macos -G Ninja -DHALOFUSE_PYTHON=ON \
  -DHALOFUSE_WARNINGS_AS_ERRORS=ON -DCMAKE_CXX_FLAGS_RELEASE="-O0 -g0 -fno-sanitize=undefined" \
  -DPython_EXECUTABLE="$folder/tools/bin/python" "$@"
cmake --build "$folder/build" --target halofuse_tests _core
