#include "backends/cpu/pages.h"

#include <cstdint>
#include <memory>

#if defined(__linux__)
#include <sys/mman.h>
#endif

namespace halofuse::cpu {

void prefer_huge_pages([[maybe_unused]] const OutputView& output) {
#if defined(MADV_HUGEPAGE)
  constexpr std::size_t kHugePage = std::size_t{2} << 20;
  std::int64_t last = 0;
  for (int axis = 0; axis < output.shape.rank(); ++axis)
    last += (output.shape[axis] - 1) * output.strides[axis];
  const bool has_no_gaps = last + 1 == output.shape.product();
  void* first = output.data;
  std::size_t bytes = output.shape.product() * size_of(output.dtype);
  if (has_no_gaps && std::align(kHugePage, kHugePage, first, bytes) != nullptr) {
    madvise(first, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);  // Only advice: it may fail.
  }
#endif
}

}  // namespace halofuse::cpu
