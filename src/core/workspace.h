// Temporary memory for one call, lent by the context's allocator.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <vector>

#include "halofuse/context.h"

namespace halofuse {

class Workspace {
 public:
  explicit Workspace(const Context& context) : context_(context) {}

  // Room for `count` values of T, uninitialised. On Metal the result is a handle: do no arithmetic
  // on it.
  template <class T>
  std::uint8_t* take(std::int64_t count) {
    const std::size_t bytes = std::max<std::int64_t>(count, 1) * sizeof(T);
    if (context_.allocate) {
      void* memory = context_.allocate(bytes);
      if (memory == nullptr) throw std::bad_alloc();
      return static_cast<std::uint8_t*>(memory);
    }
    std::unique_ptr<std::uint8_t[]> block(new std::uint8_t[bytes]);
    return heap_.emplace_back(std::move(block)).get();
  }

 private:
  const Context& context_;
  std::vector<std::unique_ptr<std::uint8_t[]>> heap_;
};

}  // namespace halofuse
