// What the declarations of SSIM and of local correlation share.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "core/declare.h"
#include "core/image_axes.h"

namespace halofuse {

constexpr Choice kMaskModes[] = {{"hide", 0}, {"multiply", 1}, {"render", 2}, {"select", 3}};

// A call's windows as signatures hold them.
struct WindowOptions {
  std::optional<std::int64_t> size;  // None means that there are taps.
  std::vector<double> taps;
  std::optional<double> sigma;
  // If not empty, one for each spatial axis. `taps` then holds each axis's in turn.
  std::vector<std::int64_t> sizes;
  std::vector<double> sigmas;

  // These two go from and to the members of `SsimOptions`.
  explicit WindowOptions(const Window& window, const std::vector<Window>& windows = {});
  void assign(const Checker& check, int rank, Window& window, std::vector<Window>& windows) const;
};

// Plans any gradient of a tensor that is shaped as a mask. Kernels sum it over the channels alone.
void widen_per_pixel_gradient(Planner& planner, std::string_view name,
                              const std::optional<InputView>& tensor, const ImageAxes& axes,
                              const Dims& images, DType arithmetic);

}  // namespace halofuse
