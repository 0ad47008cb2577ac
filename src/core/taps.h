// From a window's description to its taps.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/check.h"
#include "halofuse/window.h"

namespace halofuse {

// Checks the window, whose size must be odd and within the bounds, and returns taps that sum to 1.
std::vector<double> normalised_taps(const Checker& check, const Window& window, int least_size,
                                    int most_size);

// For a message: the one number, if every axis has the same, and otherwise all of them.
std::string by_axis(const Dims& values);

// Checks that a window of these sizes, one for each side, can be applied with this padding.
void check_window_fits(const Checker& check, std::string_view name, const Dims& sides,
                       const Dims& sizes, Padding padding);

}  // namespace halofuse
