// What an image metric averages over.
#pragma once

#include <cstdint>

namespace halofuse {

/// The shape of the result. An axis that the images lack counts as 1.
enum class Reduction : std::int32_t {
  mean,     ///< a scalar
  image,    ///< (N)
  channel,  ///< (N, C)
  none,     ///< the map, with the axes of the images
};

}  // namespace halofuse
