// From a window's description to its taps.
#pragma once

#include <string_view>
#include <vector>

#include "core/check.h"
#include "halofuse/window.h"

namespace halofuse {

// Checks the window, whose size must be odd and within the bounds, and returns taps that sum to 1.
std::vector<double> normalised_taps(const Checker& check, const Window& window, int least_size,
                                    int most_size);

// Checks that a window of this size can be applied along every side with this padding.
void check_window_fits(const Checker& check, std::string_view name, const Dims& sides,
                       std::int64_t size, Padding padding);

}  // namespace halofuse
