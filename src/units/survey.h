// Finds the levels of two images, on whichever device holds them.
#pragma once

#include "halofuse/context.h"
#include "halofuse/pixel_units.h"
#include "units/tally.h"

namespace halofuse::units {

struct Survey {
  Levels x;
  Levels y;
};

// Of some hundreds of pixels, on the CPU. Their places depend on the extents alone.
Survey survey_grid(const Images& images, const Buffers& buffers);

// Of every pixel. It waits for a GPU, which must be one that `can_read_back`.
Survey survey_all(const Images& images, const Buffers& buffers, const Context& context);

}  // namespace halofuse::units
