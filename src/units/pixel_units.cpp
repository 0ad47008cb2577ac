#include "halofuse/pixel_units.h"

#include <algorithm>

#include "core/check.h"
#include "core/image_axes.h"
#include "units/rules.h"

namespace halofuse {
namespace {

bool is_signed_integer(DType dtype) { return dtype == DType::int16 || dtype == DType::int32; }

std::optional<double> maximum_of(DType dtype) {
  if (is_floating(dtype) || is_signed_integer(dtype)) return std::nullopt;
  return maximum_of(element_of(dtype));
}

// In the units of a range of 1.
Levels as_read(const Levels& stored, std::optional<double> maximum) {
  const double divisor = maximum.value_or(1);
  return {stored.least / divisor, stored.most / divisor, stored.sum / divisor, stored.count};
}

// -infinity if there are no values.
double peak_of(const Levels& levels) { return std::max(-levels.least, levels.most); }

bool is_dim(const Levels& image) {
  constexpr double kDarkestByte = 0.999 / 255;  // float16 rounds 1 / 255 down
  return peak_of(image) > 0 && peak_of(image) < kDarkestByte;
}

// A render may overshoot, and an untrained network's output be anything small, so one image alone
// is refused only for its mean.
bool suit_unit_floats(const Levels& x, const Levels& y) {
  const auto is_bright = [](const Levels& image) { return image.sum > 2 * image.count; };
  return !(is_bright(x) || is_bright(y) || (x.most > 2 && y.most > 2) ||
           (x.least < -0.5 && y.least < -0.5) || (is_dim(x) && is_dim(y)));
}

}  // namespace

PixelUnits pixel_units(DType x, DType y, std::optional<double> data_range) {
  const DType arithmetic =
      x == DType::float64 || y == DType::float64 ? DType::float64 : DType::float32;
  if (x != y) return {data_range.value_or(1), maximum_of(x), maximum_of(y), arithmetic};
  return {data_range.value_or(maximum_of(x).value_or(1)), std::nullopt, std::nullopt, arithmetic};
}

void check_units(std::string_view op, DType x, DType y, std::optional<double> data_range,
                 const Levels& of_x, const Levels& of_y) {
  const units::Reading reading = {x, y, data_range};
  reading.check_dtypes(Checker(op));
  reading.check_levels(Checker(op), of_x, of_y);
}

void check_default_eps(std::string_view op, DType x, DType y, const Levels& of_x,
                       const Levels& of_y) {
  units::Reading{x, y, std::nullopt, units::Demand::above_eps}.check_levels(Checker(op), of_x,
                                                                            of_y);
}

namespace units {

void Reading::check_dtypes(const Checker& check) const {
  if (demand != Demand::range) return;
  check.that(data_range || !(is_signed_integer(x) || is_signed_integer(y)),
             "data_range must be given for int16 and int32 images, which are read as they are "
             "stored; got none, for ",
             x, " and ", y);
  const auto [range, x_maximum, y_maximum, arithmetic] = pixel_units(x, y, data_range);
  if (!x_maximum && !y_maximum) return;
  check.that(range == 1 || range == x_maximum || range == y_maximum, "data_range must be 1 or ",
             x_maximum ? *x_maximum : *y_maximum, " for ", x, " beside ", y,
             ", or else the integer image's units are unknown; got ", range,
             ". Convert it to floating point, in the units of data_range");
}

bool Reading::depends_on_levels() const {
  if (demand != Demand::range)
    return demand == Demand::above_eps && is_floating(x) && is_floating(y);
  const bool has_floats = is_floating(x) || is_floating(y);
  return data_range ? *data_range == 1 && !has_floats : has_floats;
}

bool Reading::suits(const Levels& of_x, const Levels& of_y) const {
  if (!depends_on_levels()) return true;
  if (demand == Demand::above_eps) return !(is_dim(of_x) && is_dim(of_y));
  const PixelUnits units = pixel_units(x, y);
  const Levels read_x = as_read(of_x, units.x_maximum);
  const Levels read_y = as_read(of_y, units.y_maximum);
  if (data_range) return peak_of(read_x) <= 1 && peak_of(read_y) <= 1;
  return suit_unit_floats(read_x, read_y);
}

void Reading::check_levels(const Checker& check, const Levels& of_x, const Levels& of_y) const {
  if (demand == Demand::above_eps) {
    return check.that(suits(of_x, of_y),
                      "eps must be given for images that both stay under 1/255, whose variances "
                      "its default of 1e-5 would swamp; got x from ",
                      of_x.least, " to ", of_x.most, " beside y from ", of_y.least, " to ",
                      of_y.most, ". Pass an eps far below their variances, or scale them up");
  }
  check.that(suits(of_x, of_y),
             data_range ? "integer images must not exceed a data_range of 1"
                        : "without a data_range, floating-point images must be in [0, 1]",
             "; got ", x, " from ", of_x.least, " to ", of_x.most, " beside ", y, " from ",
             of_y.least, " to ", of_y.most, ". Pass the data_range that they have, such as 255",
             data_range ? "" : "; if these values are meant for a range of 1, pass data_range=1");
}

}  // namespace units
}  // namespace halofuse
