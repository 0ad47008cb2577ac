# Compiles a CUDA program for the CPU: compile.sh <source> <library>
#
# Most programs are small, and would spend most of their time in <cmath>'s special functions.
set -e
here=$(dirname "$0")
{
  cat "$1"
  echo "EMULATED_ENTRY($(sed -n 's/^HF_ENTRY(\([a-z0-9_]*\),.*/\1/p' "$1"))"
} | "${CLANG:-clang}" -x c++ -std=c++17 -O1 -fno-strict-aliasing -DHALOFUSE_KEEP_LOOPS -fPIC -shared \
  -D_GLIBCXX_BITS_SPECFUN_H -mfma -ffp-contract=off -fno-plt -fno-exceptions \
  -fvisibility-inlines-hidden -Wl,-Bsymbolic -include "$here/device.h" - -o "$2"
