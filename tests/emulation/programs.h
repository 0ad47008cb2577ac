// Compiles the programs that the library generates, for the CPU.
//
// The tests ask for thousands, most of which differ only in their facts (see
// src/backends/kernel_spec.h). So facts become variables, and those programs share one binary.
#pragma once

#include <mutex>
#include <string>
#include <string_view>
#include <vector>

namespace emulation {

struct Program {
  void* library;  // from dlopen
  std::vector<int> facts;

  // For each launch, which must hold the lock. One runs at a time, so that kernels reach their
  // facts, their shared memory and their fibers as plain globals.
  [[nodiscard]] std::unique_lock<std::mutex> take_effect() const;
};

// `language` is a folder beside this file, whose compile.sh makes a library of a source file. The
// results are kept in EMULATION_CACHE, and shared between processes. Throws if the script fails.
Program load_program(std::string_view text, std::string_view language);

}  // namespace emulation
