// What a Mac application does with halofuse's launch plans, done on the Metal executor.
#pragma once

#include <vector>

#include "halofuse/context.h"

namespace halofuse::test {

// Stands for an MTLBuffer and an offset. halofuse gets this struct's address, not the memory's.
struct MetalBuffer {
  void* contents;
};

// Whether this build has the executor.
bool has_metal_executor();

// Compiles each shader, unless it has come before, and dispatches it.
void encode_and_wait(const std::vector<MetalLaunch>& launches);

}  // namespace halofuse::test
