#include "halofuse/pixel_units.h"

#include "core/image_axes.h"

namespace halofuse {

PixelUnits pixel_units(DType x, DType y, std::optional<double> data_range) {
  const auto maximum = [](DType dtype) {
    return is_floating(dtype) ? std::nullopt : std::optional<double>(maximum_of(element_of(dtype)));
  };
  const DType arithmetic =
      x == DType::float64 || y == DType::float64 ? DType::float64 : DType::float32;
  if (x != y) return {data_range.value_or(1), maximum(x), maximum(y), arithmetic};
  return {data_range.value_or(maximum(x).value_or(1)), std::nullopt, std::nullopt, arithmetic};
}

}  // namespace halofuse
