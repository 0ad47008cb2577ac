// The rules of `check_units`, one by one, for a caller that has yet to find the images' levels.
#pragma once

#include <optional>

#include "core/check.h"
#include "halofuse/pixel_units.h"

namespace halofuse::units {

// How a call asks for its images to be read.
struct Reading {
  DType x;
  DType y;
  std::optional<double> data_range;

  void check_dtypes(const Checker& check) const;

  bool depends_on_levels() const;
  bool suits(const Levels& of_x, const Levels& of_y) const;
  void check_levels(const Checker& check, const Levels& of_x, const Levels& of_y) const;
};

}  // namespace halofuse::units
