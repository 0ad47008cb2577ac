// The rules of `check_units`, one by one, for a caller that has yet to find the images' levels.
#pragma once

#include <cstdint>
#include <optional>

#include "core/check.h"
#include "halofuse/pixel_units.h"

namespace halofuse::units {

// What a formula's constants assume of the images' values.
enum class Demand : std::int32_t {
  range,      // that they have the data range
  above_eps,  // that local correlation's default eps does not swamp their variances
  nothing,
};

// How a call asks for its images to be read.
struct Reading {
  DType x;
  DType y;
  std::optional<double> data_range;
  Demand demand = Demand::range;

  void check_dtypes(const Checker& check) const;

  bool depends_on_levels() const;
  bool suits(const Levels& of_x, const Levels& of_y) const;
  void check_levels(const Checker& check, const Levels& of_x, const Levels& of_y) const;
};

}  // namespace halofuse::units
