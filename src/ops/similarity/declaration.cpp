#include "ops/similarity/declaration.h"

#include <utility>

#include "core/taps.h"
#include "ops/similarity/problem.h"

namespace halofuse {

// Taps can state any mixture of windows.
WindowOptions::WindowOptions(const Window& window, const std::vector<Window>& windows)
    : sigma(window.sigma) {
  if (windows.empty() && window.taps) taps = *window.taps;
  if (windows.empty() && !window.taps) size = window.size;
  for (const Window& own : windows) {
    const std::vector<double> own_taps =
        normalised_taps(Checker("windows"), own, 1, similarity::kMaxWindow);
    taps.insert(taps.end(), own_taps.begin(), own_taps.end());
    sizes.push_back(std::ssize(own_taps));
  }
}

void WindowOptions::assign(const Checker& check, int rank, Window& window,
                           std::vector<Window>& windows) const {
  window = {size.value_or(0), sigma, size ? std::nullopt : std::optional(taps)};
  windows.clear();
  if (sizes.empty() && sigmas.empty()) return;
  for (const auto& [name, count] :
       {std::pair{"sizes", std::ssize(sizes)}, std::pair{"sigmas", std::ssize(sigmas)}}) {
    check.that(count == 0 || count == rank, name, " must be empty, or have one for each of the ",
               rank, " spatial axes; got ", count);
  }
  auto next = taps.begin();
  for (int axis = 0; axis < rank; ++axis) {
    Window& own = windows.emplace_back(window);
    if (!sigmas.empty()) own.sigma = sigmas[axis];
    if (sizes.empty()) continue;
    own.size = sizes[axis];
    if (size) continue;
    const std::int64_t left = taps.end() - next;
    check.that(axis + 1 == rank ? own.size == left : own.size >= 0 && own.size <= left,
               "sizes must add up to the number of taps, ", taps.size());
    own.taps.emplace(next, next + own.size);
    next += own.size;
  }
}

void widen_per_pixel_gradient(Planner& planner, std::string_view name,
                              const std::optional<InputView>& tensor, const ImageAxes& axes,
                              const Dims& images, DType arithmetic) {
  if (!tensor || !planner.wants(name)) return;
  ShapeRule rule = same_shape(images.rank());
  if (axes.channel >= 0 && tensor->shape.rank() < images.rank()) {
    rule.erase(rule.begin() + axes.channel);
  } else if (axes.channel >= 0 && tensor->shape[axes.channel] == 1) {
    rule[axes.channel] = {SizeRule::kNoAxis, 1};
  }
  planner.widen_gradient(name, arithmetic, rule);
}

}  // namespace halofuse
