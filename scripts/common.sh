# shellcheck shell=bash
# For the scripts that build with another toolchain. Each keeps all that it needs under build/.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(getconf _NPROCESSORS_ONLN)}

# need ADVICE PROGRAM...
need() {
  local program
  for program in "${@:2}"; do
    command -v "$program" >/dev/null || {
      echo "This needs $program: $1" >&2
      exit 1
    }
  done
}

# conda_environment FOLDER PACKAGE...
conda_environment() {
  [[ ! -e $1/complete ]] || return 0
  need "it installs the other tools from conda-forge" micromamba
  micromamba create --yes --quiet --override-channels --channel conda-forge --prefix "$@"
  touch "$1/complete"
}

# python_environment FOLDER VERSION GROUP: with that group of pyproject.toml, and first on PATH.
python_environment() {
  conda_environment "$1" "python=$2" 'pip>=25.1'
  export PATH=$1/bin:$PATH
  unset PYTHONPATH
  python -m pip install --quiet --root-user-action ignore --group "$3"
}

# cross_configure FOLDER TOOLCHAIN CMAKE_ARGUMENT...
cross_configure() {
  local options=(-DHALOFUSE_TESTS=ON -DBUILD_GMOCK=OFF)
  # The host's GoogleTest is no use here. Debian ships its source too; failing that, it is fetched.
  options+=(-DFETCHCONTENT_TRY_FIND_PACKAGE_MODE=NEVER)
  if [[ -d /usr/src/googletest ]]; then
    options+=(-DFETCHCONTENT_SOURCE_DIR_GTEST=/usr/src/googletest)
  fi
  cmake -S . -B "$1" --toolchain "$PWD/cmake/$2.cmake" "${options[@]}" "${@:3}"
}
