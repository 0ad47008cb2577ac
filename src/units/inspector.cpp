#include "units/inspector.h"

#include "backends/gpu.h"
#include "units/survey.h"

namespace halofuse::units {

// The rules ask only whether a range is 1 or an integer's maximum, so one number serves for all.
std::optional<double> Inspector::mean_of(const InputView& ranges, const Dims& shape,
                                         const Context& context) const {
  const Layout layout = axes_.range_layout(check_, ranges, shape, context);
  const Images as_pixels = {{ranges.shape.product(), 1, 1, 1, 1}, layout, layout, kNoLayout};
  const Levels levels = survey_all(as_pixels, {{bytes_of(ranges), bytes_of(ranges)}}, context).x;
  return levels.count > 0 ? std::optional(levels.sum / levels.count) : std::nullopt;
}

void Inspector::check(const TensorSpec& x, const TensorSpec& y,
                      const std::optional<InputView>& mask,
                      const std::optional<InputView>& ranges) const {
  axes_.mask_layout(check_, mask, x.shape, {});
  axes_.range_layout(check_, ranges, x.shape, {});
  if (!ranges) Reading{x.dtype, y.dtype, data_range_, demand_}.check_dtypes(check_);
}

void Inspector::inspect(const InputView& x, const InputView& y,
                        const std::optional<InputView>& mask,
                        const std::optional<InputView>& ranges, const Context& context) const {
  const bool is_on_gpu = context.device != Device::cpu;
  std::atomic<bool>& passed = ranges ? passed_->with_ranges : passed_->plain;
  if ((is_on_gpu && passed) || (ranges && is_floating(x.dtype) && is_floating(y.dtype))) return;

  Reading reading = {x.dtype, y.dtype, data_range_, demand_};
  if (!ranges) {
    reading.check_dtypes(check_);
    if (!reading.depends_on_levels()) return;
  }
  if (x.shape.product() == 0 || (is_on_gpu && !can_read_back(context))) return;
  if (ranges) {
    reading.data_range = mean_of(*ranges, x.shape, context);
    if (!reading.data_range) return;  // They are not finite, and nor will the result be.
    reading.check_dtypes(check_);
  }
  if (reading.depends_on_levels()) {
    const Images images = {axes_.extents(x.shape), axes_.layout(x), axes_.layout(y),
                           axes_.mask_layout(check_, mask, x.shape, context)};
    const Buffers buffers = {{bytes_of(x), bytes_of(y), bytes_of(mask)}};
    if (!is_on_gpu) {
      const Survey grid = survey_grid(images, buffers);
      if (reading.suits(grid.x, grid.y)) return;
    }
    const Survey all = survey_all(images, buffers, context);
    reading.check_levels(check_, all.x, all.y);
  }
  if (is_on_gpu) passed = true;
}

}  // namespace halofuse::units
