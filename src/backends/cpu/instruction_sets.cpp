#include "backends/cpu/instruction_sets.h"

#include "halofuse/backends.h"

#if HALOFUSE_WITH_AVX && defined(_MSC_VER)
#include <immintrin.h>
#include <intrin.h>
#endif

namespace halofuse {
namespace {

// The processor must have the instructions, and the operating system must save their registers.
InstructionSet widest_supported() {
#if HALOFUSE_WITH_AVX && defined(_MSC_VER)
  const auto has = [](unsigned long long word, unsigned bits) { return (word & bits) == bits; };
  int basic[4];
  int extended[4];
  __cpuid(basic, 1);
  __cpuidex(extended, 7, 0);
  if (!has(basic[2], 1U << 12 | 1U << 27)) return InstructionSet::baseline;  // FMA, OSXSAVE
  if (has(_xgetbv(0), 0xe6) && has(extended[1], 0xd0030000)) return InstructionSet::avx512;
  if (has(_xgetbv(0), 0x06) && has(extended[1], 1U << 5)) return InstructionSet::avx2;
#elif HALOFUSE_WITH_AVX
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    return InstructionSet::avx512;
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return InstructionSet::avx2;
#endif
  return InstructionSet::baseline;
}

}  // namespace

const std::vector<InstructionSet>& instruction_sets() {
  static const std::vector<InstructionSet> sets = [] {
    std::vector<InstructionSet> found;
    for (const auto set :
         {InstructionSet::baseline, InstructionSet::avx2, InstructionSet::avx512}) {
      if (set <= widest_supported()) found.push_back(set);
    }
    return found;
  }();
  return sets;
}

std::string_view name_of(InstructionSet set) {
  if (set == InstructionSet::avx512) return "avx512";
  if (set == InstructionSet::avx2) return "avx2";
#if defined(__x86_64__) || defined(_M_X64)
  return "sse2";
#elif defined(__aarch64__) || defined(_M_ARM64)
  return "neon";
#else
  return "generic";
#endif
}

InstructionSet cpu::instruction_set(const Context& context) {
  return context.instruction_set.value_or(instruction_sets().back());
}

}  // namespace halofuse
