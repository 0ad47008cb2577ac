#include "core/taps.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace halofuse {

std::vector<double> normalised_taps(const Checker& check, const Window& window, int least_size,
                                    int most_size) {
  const auto size = window.taps ? static_cast<std::int64_t>(window.taps->size()) : window.size;
  check.that(size % 2 == 1 && size >= least_size && size <= most_size,
             "window must have an odd size from ", least_size, " to ", most_size, "; got ", size);

  std::vector<double> taps = window.taps.value_or(std::vector<double>(size, 1.0));
  if (!window.taps && window.sigma) {
    check.positive("sigma", *window.sigma);
    const std::int64_t radius = size / 2;
    for (std::int64_t k = 0; k < size; ++k) {
      const double distance = static_cast<double>(k - radius) / *window.sigma;
      taps[k] = std::exp(-0.5 * distance * distance);
    }
  }
  for (const double tap : taps) {
    check.that(std::isfinite(tap) && tap >= 0, "window must have finite taps, none negative; got ",
               tap);
  }
  const double sum = std::accumulate(taps.begin(), taps.end(), 0.0);
  check.positive("the sum of window's taps", sum);
  for (double& tap : taps) tap /= sum;
  return taps;
}

void check_window_fits(const Checker& check, std::string_view name, const Dims& sides,
                       std::int64_t size, Padding padding) {
  const std::int64_t shortest = *std::min_element(sides.begin(), sides.end());
  check.that(padding != Padding::valid || shortest >= size, "with padding=\"valid\" each side of ",
             name, " must be at least the window's size, ", size, "; got ", sides,
             ". Use padding=\"zeros\" or \"replicate\", or a smaller window",
             shortest <= 4 ? "; if the short side is the channels, pass channel_axis=-1" : "");
  check.that(padding != Padding::reflect || shortest > size / 2,
             "with padding=\"reflect\" each side of ", name, " must exceed the window's radius, ",
             size / 2, "; got ", sides,
             ". Use padding=\"zeros\" or \"replicate\", or a smaller window");
}

}  // namespace halofuse
