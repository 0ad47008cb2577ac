// Fills `Context::explanation`. Every launch notes itself, so an operator only has to say why a
// faster kernel stands aside.
#pragma once

#include <cstdint>
#include <string_view>

#include "halofuse/context.h"

namespace halofuse {

// Notes that a kernel ran at `place`, such as "CUDA", as `count` of `unit`, such as "block".
void note_launch(const Context& context, std::string_view kernel, std::string_view place,
                 std::int64_t count, std::string_view unit);

// A kernel that serves only some calls.
struct Candidate {
  const Context& context;
  std::string_view kernel;

  // Returns the condition. If that is false, notes that the kernel stands aside for want of `what`.
  bool needs(bool condition, std::string_view what) const;

  // The first question for a tuned CUDA kernel: whether the context lets any of those run.
  bool may_run_on_cuda() const {
    return context.device == Device::cuda &&
           needs(!context.general_kernels, "a context that does not force the general kernels");
  }
};

}  // namespace halofuse
