// What the numbers in a pair of images mean. Every image metric reads them so.
#pragma once

#include <optional>

#include "halofuse/tensor.h"

namespace halofuse {

struct PixelUnits {
  /// Unless it was given: 255 for two uint8 images, 65535 for two uint16 images, and otherwise 1.
  double data_range;
  /// An integer image beside one of another dtype is read as `value / maximum * data_range`. Any
  /// other image is read as it is, and has no maximum here.
  std::optional<double> x_maximum;
  std::optional<double> y_maximum;
  /// Of sums and results: float64 if either image is, and otherwise float32.
  DType arithmetic;
};

PixelUnits pixel_units(DType x, DType y, std::optional<double> data_range = std::nullopt);

}  // namespace halofuse
