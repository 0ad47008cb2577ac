// Each .simd.cpp file is compiled once for every instruction set, into a namespace of that
// name, and the context chooses among them at run time.
#pragma once

#include "halofuse/context.h"

// Repeats a declaration in the namespace of each instruction set.
#define HF_FOR_EACH_INSTRUCTION_SET(...) \
  namespace baseline {                   \
  __VA_ARGS__;                           \
  }                                      \
  namespace avx2 {                       \
  __VA_ARGS__;                           \
  }                                      \
  namespace avx512 {                     \
  __VA_ARGS__;                           \
  }

// The version of a function so declared that the context calls for.
#if HALOFUSE_WITH_AVX
#define HF_CHOOSE(context, function)                                                      \
  (::halofuse::cpu::instruction_set(context) == InstructionSet::avx512 ? avx512::function \
   : ::halofuse::cpu::instruction_set(context) == InstructionSet::avx2 ? avx2::function   \
                                                                       : baseline::function)
#else
#define HF_CHOOSE(context, function) baseline::function
#endif

namespace halofuse::cpu {

InstructionSet instruction_set(const Context& context);

}  // namespace halofuse::cpu
