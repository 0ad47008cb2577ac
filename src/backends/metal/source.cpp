#include "halofuse/backends.h"

namespace halofuse {

std::string_view metal_source() {
  // The portable kernels with their includes joined in, as bytes: see cmake/JoinMetal.cmake.
  static constexpr char kText[] = {
#include "metal_source.inc"
  };
  return {kText, sizeof(kText)};
}

}  // namespace halofuse
