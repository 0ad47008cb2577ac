// A clamp that a metric applies to its first image.
#pragma once

#include <optional>

namespace halofuse {

/// In the units of the data range; either bound may be infinite. Its gradient is 1 from
/// `low` to `high`, both included, and 0 elsewhere. A NaN stays NaN.
struct Clamp {
  double low = 0;
  /// Each image's data range, if it is left out.
  std::optional<double> high = std::nullopt;
};

}  // namespace halofuse
