// The weights of a separable filter, and what it sees beyond an image's edge.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace halofuse {

enum class Padding : std::int32_t {
  valid,      ///< nothing: only windows that lie inside the image count
  zeros,      ///< zeros, without renormalising the window
  reflect,    ///< the mirror image, without repeating the edge: c b | a b c
  replicate,  ///< the edge: a a | a b c
};

struct Window {
  std::int64_t size = 11;
  /// The Gaussian's standard deviation; none for a uniform window.
  std::optional<double> sigma = 1.5;
  /// If given, the taps themselves, in place of `size` and `sigma`.
  std::optional<std::vector<double>> taps;
};

}  // namespace halofuse
