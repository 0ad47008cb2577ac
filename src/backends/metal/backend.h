// The library does not link Metal: it plans launches, each with its shader, for the caller to
// encode.
#pragma once

#include "backends/gpu.h"

namespace halofuse::metal {

// Metal does not tell how many cores there are. These are a large Mac's.
constexpr GpuLimits kLimits = {40, kSharedBytes, kSharedBytes, 0};

void submit(const Context& context, const Launch& launch);

}  // namespace halofuse::metal
