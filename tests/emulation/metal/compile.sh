# Compiles a Metal shader for the CPU: compile.sh <source> <library>
#
# Its threadgroup variables are the library's only writable data, which the executor poisons.
here=$(dirname "$0")
"${CLANG:-clang}" @"$here/clang-flags.txt" -I"$here" "$1" -shared -nostartfiles -Wl,-Bsymbolic \
  -Wl,-u,__bss_start,-u,_end -o "$2"
