#include "core/taps.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <sstream>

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

std::string by_axis(const Dims& values) {
  if (std::ranges::count(values, values[0]) == values.rank()) return std::to_string(values[0]);
  std::ostringstream text;
  text << values;
  return text.str();
}

void check_window_fits(const Checker& check, std::string_view name, const Dims& sides,
                       const Dims& sizes, Padding padding) {
  Dims radii;
  for (const std::int64_t size : sizes) radii.push_back(size / 2);
  check.that(padding != Padding::valid || std::ranges::equal(sides, sizes, std::greater_equal()),
             "with padding=\"valid\" each side of ", name, " must be at least the window's size, ",
             by_axis(sizes), "; got ", sides,
             ". Use padding=\"zeros\" or \"replicate\", or a smaller window",
             std::ranges::min(sides) <= 4
                 ? "; if the short side is the channels, pass channel_axis=-1"
                 : "");
  check.that(padding != Padding::reflect || std::ranges::equal(sides, radii, std::greater()),
             "with padding=\"reflect\" each side of ", name, " must exceed the window's radius, ",
             by_axis(radii), "; got ", sides,
             ". Use padding=\"zeros\" or \"replicate\", or a smaller window");
}

}  // namespace halofuse
