// A run of an operator on a CUDA or HIP context that starts nothing, and notes its launches.
#pragma once

#include <cstddef>
#include <exception>
#include <vector>

#include "backends/vendor.h"

namespace halofuse {

// While one lasts, the functions of gpu.h report to it, on its thread.
class Rehearsal {
 public:
  struct Noted {
    Vendor::Ready kernel;
    Grid grid;
    std::vector<std::byte> parameters;
    Buffers buffers;
  };

  // Thrown at an operator that would look at values, on which its launches could then depend.
  struct Spoiled : std::exception {};

  Rehearsal() { current() = this; }
  ~Rehearsal() { current() = nullptr; }
  Rehearsal(const Rehearsal&) = delete;
  Rehearsal& operator=(const Rehearsal&) = delete;

  static Rehearsal*& current() {
    thread_local Rehearsal* rehearsal = nullptr;
    return rehearsal;
  }

  std::vector<Noted> launches;
};

}  // namespace halofuse
