// Checks a call, and hands it to a back end.
#include <algorithm>
#include <cmath>

#include "backends/cpu/team.h"
#include "backends/gpu.h"
#include "core/check.h"
#include "core/image_axes.h"
#include "core/walk.h"
#include "halofuse/moments.h"
#include "ops/moments/cpu.h"
#include "ops/moments/gpu.h"

namespace halofuse {
namespace {

using from_moments::kMoments;
using Views = std::array<std::optional<InputView>, from_moments::kSlots>;

constexpr std::string_view kOp = "ssim_from_moments";
constexpr std::string_view kNames[kMoments] = {"mu1", "mu2", "xx", "xy", "mu2_sq", "sigma2_sq"};

// Returns what the map must be.
TensorSpec check_inputs(const Moments& in, double c1, double c2, const Context& context) {
  const Checker check(kOp);
  check.runnable(context);
  TensorSpec map = {DType::float32, in[0].shape};
  check.that(map.shape.rank() <= kWalkRank, "mu1 must have at most ", kWalkRank, " axes; got ",
             map.shape);
  for (int m = 0; m < kMoments; ++m) {
    check.that<TypeError>(is_floating(in[m].dtype), kNames[m], " must be floating point; got ",
                          in[m].dtype);
    check.matches(kNames[m], in[m], {in[m].dtype, map.shape}, context);
    if (in[m].dtype == DType::float64) map.dtype = DType::float64;
  }
  for (const auto& [name, value] : {std::pair{"c1", c1}, std::pair{"c2", c2}}) {
    check.that(std::isfinite(value) && value >= 0, name, " must be finite and not negative; got ",
               value);
  }
  return map;
}

template <class Real>
void run_as(const Views& views, double c1, double c2, bool backward, const Context& context) {
  from_moments::Problem<Real> problem = {{}, {}, Real(c1), Real(c2), backward};
  Buffers buffers = {};
  for (int slot = 0; slot < from_moments::kSlots; ++slot) {
    const std::optional<InputView>& view = views[slot];
    problem.operands[slot] = operand_of(view ? &*view : nullptr);
    buffers.at[slot] = bytes_of(view);
  }
  const Dims shape = views[0] ? views[0]->shape : Dims{0};
  if (shape.product() == 0) return;
  if (context.device != Device::cpu) {
    problem.walk = plan_gpu_walk(shape, 0, problem.operands, from_moments::kEach);
    KernelSpec spec(kOp, "ops/moments/gpu.h", "from_moments::Kernel<Real, Known>");
    spec.with_real<Real>().knowing("backward", backward).knowing("plain", is_plain(problem.walk));
    for (int m = 0; m < kMoments; ++m) spec.knowing(kNames[m], problem.operands[m].type);
    spec.knowing("map", problem.operands[from_moments::kMap].type);
    return launch(context, spec, groups_for(problem.walk, problem.walk.pieces), problem, buffers);
  }
  constexpr int64_t kTask = 64;
  problem.walk = plan_walk(shape, 0, problem.operands, from_moments::kCpuPiece);
  const int64_t pieces = problem.walk.pieces;
  const auto kernel = HF_CHOOSE(context, moments_pieces<Real>);
  cpu::run_tasks(context, "moments", ceil_div(pieces, kTask),
                 40 * static_cast<double>(shape.product()), 0, [&](int64_t task, void*) {
                   kernel(problem, buffers, task * kTask, std::min((task + 1) * kTask, pieces));
                 });
}

void run(const Moments& in, double c1, double c2, const InputView& map,
         const MomentGradients* gradients, const Context& context) {
  Views views;
  std::copy(in.begin(), in.end(), views.begin());
  views[from_moments::kMap] = map;
  const bool backward = gradients != nullptr;
  if (backward)
    std::copy_n(gradients->begin(), kMoments, views.begin() + from_moments::kFirstGradient);
  if (map.dtype == DType::float64) return run_as<double>(views, c1, c2, backward, context);
  run_as<float>(views, c1, c2, backward, context);
}

}  // namespace

void ssim_from_moments(const Moments& moments, double c1, double c2, const OutputView& map,
                       const Context& context) {
  Checker(kOp).writable("map", map, check_inputs(moments, c1, c2, context), context);
  run(moments, c1, c2, map, nullptr, context);
}

void ssim_from_moments_backward(const Moments& moments, double c1, double c2,
                                const InputView& upstream, const MomentGradients& gradients,
                                const Context& context) {
  const Checker check(kOp);
  check.matches("upstream", upstream, check_inputs(moments, c1, c2, context), context);
  for (int m = 0; m < kMoments; ++m) {
    const std::optional<OutputView>& gradient = gradients[m];
    if (gradient) check.writable("each gradient", *gradient, moments[m], context);
  }
  run(moments, c1, c2, upstream, &gradients, context);
}

}  // namespace halofuse
