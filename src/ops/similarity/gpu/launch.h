// The GPU kernels that can do the main work of a call, fastest first.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "backends/kernel_spec.h"
#include "halofuse/tensor.h"
#include "ops/similarity/call.h"
#include "ops/similarity/gpu/strip_tools.h"

namespace halofuse::similarity {

// These two launch their kernel if it serves the call, and say whether it did.
constexpr std::string_view kStripKernel = "ssim_strip";
bool launch_strips(Call<float>& call);
constexpr std::string_view kStreamKernel = "ssim_stream";
template <class Real>
bool launch_stream(Call<Real>& call);

constexpr std::string_view kNarrowNeed = "dtypes narrower than float64";

// Serves any call, in as many passes as the window needs.
template <class Real>
void launch_tiles(Call<Real>& call);

// Adds up the partial sums, if the call has any. `launch_strips` sees to that itself.
template <class Real>
void launch_finish(const Call<Real>& call);

// Valid windows see no padding, so they share the kernels of zeros.
inline KernelSpec& knowing_border(KernelSpec& kernel, Border border) {
  if (border == kReflect) return kernel.knowing("border", +kReflect, "reflect");
  if (border == kReplicate) return kernel.knowing("border", +kReplicate, "replicate");
  return kernel.knowing("border", +kZeros, "zeros");
}

// Adds all that NoFacts lists, and the constant `composites`.
template <class Real>
KernelSpec knowing_images(KernelSpec kernel, const Problem<Real>& problem) {
  constexpr std::array kPixelLosses = {"l1", "l2", "charbonnier"};
  knowing_border(kernel, problem.border)
      .knowing("x", problem.x.type)
      .knowing("y", problem.y.type)
      .knowing("grad_x", problem.grad_x.type)
      .knowing("grad_y", problem.grad_y.type)
      .knowing("mask", problem.mask.type)
      .knowing("multiplier", problem.multiplier.type)
      .knowing("pixel_weight", problem.pixel_weight.type)
      .knowing("pixel_loss", +problem.pixel_loss, kPixelLosses[problem.pixel_loss])
      .knowing("selects", problem.selects != 0)
      .knowing("pooled", problem.mixing == 0)
      .with("composites", problem.composites != 0);
  if (problem.composites == 0) return kernel;
  const Recipe& recipe = problem.compositing.recipe;
  kernel.knowing("alpha", recipe.alpha)
      .knowing("target_alpha", recipe.target_alpha)
      .knowing("backdrop", recipe.backdrop)
      .knowing("render_mask", recipe.mask)
      .knowing("mixed", recipe.mixed)
      .knowing("clamps", recipe.clamps != 0);
  return kernel;
}

// For a kernel that serves all calls that do not composite, with the type `Facts` for the others'.
// With every step and dtype in it, it would take four times as long to compile.
template <class Real>
KernelSpec knowing_steps(KernelSpec kernel, const Problem<Real>& problem) {
  if (problem.composites != 0)
    return knowing_images(kernel.with_type("Facts", "struct Known"), problem);
  return kernel.with_type("Facts", "similarity::NoFacts").with("composites", false);
}

inline int size_of(Element type) {
  return type == kAbsent ? 0 : static_cast<int>(halofuse::size_of(static_cast<DType>(type)));
}

// Returns whether the strides can hold the layout.
constexpr std::string_view kByteStridesNeed = "strides of under 2 GiB within a plane";
inline bool to_bytes(const Layout& layout, ByteStrides& strides) {
  const int64_t size = size_of(layout.type);
  strides = {layout.image * size, layout.channel * size, static_cast<int32_t>(layout.row * size),
             static_cast<int32_t>(layout.column * size), layout.type};
  return strides.row == layout.row * size && strides.column == layout.column * size;
}

}  // namespace halofuse::similarity
