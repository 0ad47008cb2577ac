// Names a dtype for a kernel whose registers or shared memory hold it as it is stored.
#pragma once

#include <string_view>

#include "portable/element.h"

namespace halofuse {

// For float32, float16 or bfloat16: the type in portable/element.h.
constexpr std::string_view format_name(Element type) {
  return type == kFloat16 ? "Float16" : type == kBFloat16 ? "BFloat16" : "Plain<float>";
}

}  // namespace halofuse
