// What the numbers in a pair of images mean. Every image metric reads them so.
#pragma once

#include <limits>
#include <optional>
#include <string_view>

#include "halofuse/tensor.h"

namespace halofuse {

struct PixelUnits {
  /// Unless it was given: 255 for two uint8 images, 65535 for two uint16 images, and otherwise 1.
  double data_range;
  /// A uint8 or uint16 image beside one of another dtype is read as
  /// `value / maximum * data_range`. Any other image is read as it is, and has no maximum here.
  std::optional<double> x_maximum;
  std::optional<double> y_maximum;
  /// Of sums and results: float64 if either image is, and otherwise float32.
  DType arithmetic;
};

PixelUnits pixel_units(DType x, DType y, std::optional<double> data_range = std::nullopt);

/// The values of an image as they are stored, but for those that are hidden or not finite.
struct Levels {
  double least = std::numeric_limits<double>::infinity();
  double most = -std::numeric_limits<double>::infinity();
  double sum = 0;
  double count = 0;
};

/// Throws a ValueError, in the name of `op`, if images would be misread:
///
/// - with no range, an image is int16 or int32; or floats are plainly not in [0, 1], because an
///   image's mean is over 2, both exceed 2, both go below -0.5, or both stay under 1/255 and
///   neither is black;
/// - the range is 1, and two integer images go beyond it;
/// - an image has a maximum, and the range is neither that nor 1.
///
/// A metric's plan checks this itself: on the CPU at every call, and on a GPU until one call has
/// passed. Only those calls wait for the GPU, and one in a graph capture neither checks nor waits.
/// The function is for callers whose images are in pieces. Without levels it judges the dtypes.
void check_units(std::string_view op, DType x, DType y, std::optional<double> data_range,
                 const Levels& of_x = {}, const Levels& of_y = {});

/// Likewise for local correlation whose `eps` is left out: it refuses floats that both stay under
/// 1/255, unless either is black.
void check_default_eps(std::string_view op, DType x, DType y, const Levels& of_x,
                       const Levels& of_y);

}  // namespace halofuse
