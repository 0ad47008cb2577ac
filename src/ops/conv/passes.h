// Runs the stencils of both operators on the context's device, with the best kernel that applies.
#pragma once

#include <optional>
#include <string_view>

#include "core/image_axes.h"
#include "core/workspace.h"
#include "ops/conv/channelwise.h"

namespace halofuse::conv {

inline int round_up(int value, int multiple) { return ceil_div(value, multiple) * multiple; }

// The length of the pieces when `total` is cut evenly into the fewest of at most `most`.
inline int even_chunk(int total, int most) { return ceil_div(total, ceil_div(total, most)); }

// Calls body(Real{}) with the type of the arithmetic.
template <class Body>
auto with_real(bool is_double, const Body& body) {
  return is_double ? body(double{}) : body(float{});
}

// A parameter's gradient, in parts that are still to be added up.
struct PartialSums {
  uint8_t* memory;
  int64_t count;
  int64_t stride;
  bool is_double;

  template <class Real>
  static PartialSums take(Workspace& workspace, int64_t count, int64_t stride) {
    return {workspace.take<Real>(count * stride), count, stride, sizeof(Real) == sizeof(double)};
  }
};

// What a depthwise weight's gradient is the sum of.
struct Terms {
  Channelwise pass{};
  uint8_t* input = nullptr;
  uint8_t* upstream = nullptr;
};

// Adds up the parts into gradients of at most four axes. In each part, the first starts at 0 and
// the second at `second_start`.
void add_parts(const PartialSums& sums, const std::optional<OutputView>& first,
               const std::optional<OutputView>& second, int64_t second_start,
               const Context& context, const Terms& terms = {});

// A formula of math.h, for the code that plans a GPU's kernel and names it.
struct FormulaSpec {
  std::string_view type;
  std::string_view direct_kernel;  // its name in gpu/stencil_direct.h, if it is not linear
  int windows;
  int centres;
  int tap_values;
  int sums;
  bool is_linear;
};

// A stencil with its buffers.
struct StencilPass {
  Stencil stencil{};
  Buffers buffers{};

  // At first the kernel is centred, the windows have the output's size, and there is no bias.
  StencilPass(int64_t images, int64_t channels, Size size, Size kernel);

  // `first_channel` is the channel of the tensor that is the stencil's first.
  void bind(int slot, const InputView& view, const ImageAxes& axes, int64_t first_channel = 0);
};

// On a GPU, a linear formula has only tuned kernels. Where they decline, these return false and
// nothing, and the pass must run as a channelwise one.
template <class Formula>
bool run_filter(const StencilPass& pass, const Context& context);

template <class Formula>
std::optional<PartialSums> run_correlation(const StencilPass& pass, Workspace& workspace,
                                           const Context& context);

}  // namespace halofuse::conv
