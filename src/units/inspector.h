// Holds the calls of a metric's plan to `check_units`, and looks at no more pixels than it must.
#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "core/check.h"
#include "core/image_axes.h"
#include "units/rules.h"

namespace halofuse::units {

// Copies share their memory of what has passed.
class Inspector {
 public:
  Inspector(const Checker& check, const ImageAxes& axes, std::optional<double> data_range,
            Demand demand = Demand::range)
      : check_(check), axes_(axes), data_range_(data_range), demand_(demand) {}

  // All that can be judged without values: the mask's and the ranges' shapes, and the dtypes.
  void check(const TensorSpec& x, const TensorSpec& y, const std::optional<InputView>& mask,
             const std::optional<InputView>& ranges) const;

  // The images and the context have been checked. `ranges` takes the place of the plan's range.
  void inspect(const InputView& x, const InputView& y, const std::optional<InputView>& mask,
               const std::optional<InputView>& ranges, const Context& context) const;

 private:
  // Whether a call on a GPU has, without a tensor of ranges and with one.
  struct Passed {
    std::atomic<bool> plain = false;
    std::atomic<bool> with_ranges = false;
  };

  std::optional<double> mean_of(const InputView& ranges, const Dims& shape,
                                const Context& context) const;

  Checker check_;
  ImageAxes axes_;
  std::optional<double> data_range_;
  Demand demand_;
  std::shared_ptr<Passed> passed_ = std::make_shared<Passed>();
};

}  // namespace halofuse::units
