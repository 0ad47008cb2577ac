#!/usr/bin/env bash
# Uses halofuse as a C++ project would, out of tree and with Python hidden from CMake: installed
# from the given build folder, through add_subdirectory, and installed from that build.
set -euo pipefail
built=$(realpath "${1:?Name a folder in which halofuse has been built}")
checkout=$(realpath "$(dirname "$0")/..")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
cp -R "$checkout/examples/cpp" example
export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(getconf _NPROCESSORS_ONLN)}

fail() {
  echo "test-package: $*" >&2
  exit 1
}

configure() {
  cmake --log-level=WARNING -Wno-unused-cli -DCMAKE_DISABLE_FIND_PACKAGE_Python{,3}=ON "$@"
}

# Whether find_package succeeds in a prefix, with these arguments.
finds() {
  rm -rf probe && mkdir probe
  printf '%s\n' 'cmake_minimum_required(VERSION 3.24)' 'project(probe CXX)' \
    "find_package(halofuse $2 REQUIRED)" >probe/CMakeLists.txt
  configure -S probe -B probe/build -DCMAKE_PREFIX_PATH="$scratch/$1" &>/dev/null
}

# Installs a build folder, moves the package to a prefix, and runs the example against it there.
check_package() {
  local build=$1 prefix=$2
  cmake --install "$build" --component cpp --prefix "$scratch/first-place" >/dev/null
  mv first-place "$prefix"
  if grep -rIF -e "$checkout/" -e "$scratch" -e "$build" -e libcudart "$prefix"; then
    fail "the package names a path of this machine"
  fi
  configure -S example -B "$prefix-example" -DCMAKE_PREFIX_PATH="$scratch/$prefix" \
    -DCMAKE_CXX_FLAGS="-Wall -Wextra -Werror"
  cmake --build "$prefix-example"
  "$prefix-example/loss_on_cpu"
  if [[ -e $prefix-example/loss_on_cuda ]]; then
    "$prefix-example/loss_on_cuda" || (($? == 77)) # There is no GPU.
  fi
}

check_package "$built" given
finds given "" || fail "the package was not found"
[[ $(uname) == Darwin ]] || finds given "COMPONENTS cuda" || fail "the CUDA back end was not found"
if finds given "COMPONENTS vulkan"; then fail "a component that is not there was found"; fi
if finds given 0.0.1; then fail "the package stood in for another minor version"; fi
for header in given/include/halofuse/*.h; do
  [[ $header != */torch.h ]] || continue # tests/frameworks/ compiles it, with LibTorch.
  "${CXX:-c++}" -std=c++17 -Wall -Wextra -Wpedantic -Werror -fsyntax-only -Igiven/include \
    -include "$header" -x c++ /dev/null
done

# Every instruction set's target is set up by one function, so one of them will do.
parent=(-S "$checkout/tests/cpp/parent" -DHALOFUSE_CHECKOUT="$checkout" -DHALOFUSE_WITH_AVX=OFF)
configure "${parent[@]}" -B parent
cmake --build parent
parent/example/loss_on_cpu
parent/keeps_infinity || fail "the parent's fast math reached the library"
cmake --install parent --prefix "$scratch/unasked" >/dev/null
[[ ! -e unasked ]] || fail "halofuse added to its parent's installation"
configure "${parent[@]}" -B parent -DHALOFUSE_INSTALL=ON
check_package "$scratch/parent" from-parent
echo "test-package: passed"
