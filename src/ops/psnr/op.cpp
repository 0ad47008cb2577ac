// Checks a call, states it as a Problem, and hands it to a back end.
#include <algorithm>
#include <cstdlib>
#include <numbers>
#include <utility>

#include "backends/cpu/team.h"
#include "core/check.h"
#include "core/clamp.h"
#include "core/image_axes.h"
#include "core/walk.h"
#include "core/workspace.h"
#include "halofuse/pixel_units.h"
#include "halofuse/psnr.h"
#include "ops/psnr/cpu.h"
#include "ops/psnr/launch.h"
#include "units/inspector.h"

namespace halofuse {

struct PsnrPlan::Checked {
  Checker check;
  TensorSpec x;
  TensorSpec y;
  ImageAxes axes;
  Reduction reduction;
  double data_range;
  std::optional<Clamp> clamp;
  TensorSpec result;
  TensorSpec errors;
  ShapeRule result_rule;
  ShapeRule ratios_rule;
  units::Inspector inspector;
};

namespace {

using Checked = PsnrPlan::Checked;

// A forward pass has no gradients, and a backward pass has its upstream for a result.
struct Tensors {
  const PsnrInputs& in;
  InputView result;
  InputView errors;
  std::optional<OutputView> grad_x;
  std::optional<OutputView> grad_y;
};

Checked check_options(const TensorSpec& x, const TensorSpec& y, const PsnrOptions& options) {
  const Checker check("psnr");
  check.enumerator("reduction", options.reduction, Reduction::none);
  const ImageAxes axes =
      ImageAxes::of(check, "x", x.shape, options.volumes ? 3 : 2, options.channels_last);
  check.that(y.shape == x.shape, "y must have the shape of x, ", x.shape, "; got ", y.shape);
  check.that<TypeError>(x.dtype != DType::boolean && y.dtype != DType::boolean,
                        "x and y must be floating point or integers; got ", x.dtype, " and ",
                        y.dtype);
  check.that(options.reduction != Reduction::none,
             "reduction must be \"mean\", \"image\" or \"channel\", because a ratio has no map; "
             "got \"none\"");
  const PixelUnits units = pixel_units(x.dtype, y.dtype, options.data_range);
  check.positive("data_range", units.data_range);
  check.that(
      units.arithmetic == DType::float64 || (units.data_range >= 1e-30 && units.data_range <= 1e30),
      "data_range must be from 1e-30 to 1e30, unless an image is float64; got ", units.data_range);
  check_clamp(check, options.clamp, units.data_range);

  const ShapeRule result = axes.reduced(options.reduction);
  const ShapeRule ratios = result.empty() ? axes.reduced(Reduction::image) : result;
  return {check,
          x,
          y,
          axes,
          options.reduction,
          units.data_range,
          options.clamp,
          {units.arithmetic, shape_by(result, x.shape)},
          {units.arithmetic, {shape_by(ratios, x.shape).product()}},
          result,
          ratios,
          {check, axes, options.data_range}};
}

void check_inputs(const Checked& plan, const PsnrInputs& in, const Context& context) {
  plan.check.runnable(context);
  plan.check.matches("x", in.x, plan.x, context);
  plan.check.matches("y", in.y, plan.y, context);
}

Operand operand_of(const Layout& layout) {
  return {{layout.image, layout.channel, layout.slice, layout.row, layout.column}, layout.type, 0};
}

// The walk follows x. If y or the mask has another order, as a volume from a file may, each element
// of a piece is in a cache line of its own; so the next pieces should be those that share them.
template <class Real>
void reuse_cache_lines(peak_ratio::Problem<Real>& problem, int axes_of_unit) {
  for (const int slot : {peak_ratio::kY, peak_ratio::kMask}) {
    const int64_t* strides = problem.operands[slot].strides;
    int nearest = 0;
    for (int axis = 1; axis < axes_of_unit; ++axis) {
      if (strides[axis] != 0 && std::abs(strides[axis]) < std::abs(strides[nearest]))
        nearest = axis;
    }
    if (nearest == 0) continue;
    std::swap(problem.walk.sizes[1], problem.walk.sizes[nearest]);
    for (Operand& operand : problem.operands)
      std::swap(operand.strides[1], operand.strides[nearest]);
    return;
  }
}

template <class Real>
peak_ratio::Problem<Real> problem_of(const Checked& plan, const Tensors& tensors,
                                     const Context& context) {
  const PsnrInputs& in = tensors.in;
  const ImageAxes& axes = plan.axes;
  peak_ratio::Problem<Real> problem{};
  problem.operands[peak_ratio::kX] = operand_of(axes.layout(in.x));
  problem.operands[peak_ratio::kY] = operand_of(axes.layout(in.y));
  problem.operands[peak_ratio::kMask] =
      operand_of(axes.mask_layout(plan.check, in.mask, plan.x.shape, context));
  problem.operands[peak_ratio::kGradX] = operand_of(axes.layout(tensors.grad_x));
  problem.operands[peak_ratio::kGradY] = operand_of(axes.layout(tensors.grad_y));

  const Extents extents = axes.extents(plan.x.shape);
  const bool by_channel = plan.reduction == Reduction::channel;
  const Dims shape = {extents.images, extents.channels, extents.slices, extents.rows,
                      extents.columns};
  const int kept = by_channel ? 2 : 1;
  const bool is_cpu = context.device == Device::cpu;
  problem.walk = is_cpu ? plan_walk(shape, kept, problem.operands, peak_ratio::kCpuPiece)
                        : plan_gpu_walk(shape, kept, problem.operands, peak_ratio::kEach);
  const int outer_axes = int{extents.images != 1} + int{by_channel && extents.channels != 1};
  if (is_cpu) reuse_cache_lines(problem, problem.walk.rank - outer_axes);
  problem.units = plan.errors.shape[0];
  problem.units_per_image = by_channel ? extents.channels : 1;
  problem.pieces_per_unit = problem.walk.pieces / max<int64_t>(problem.units, 1);
  problem.pieces_per_chunk = is_cpu ? 32 : 3;
  problem.chunks = ceil_div(problem.pieces_per_unit, problem.pieces_per_chunk);
  std::copy(tensors.result.strides.begin(), tensors.result.strides.end(), problem.result_strides);
  problem.errors_stride = tensors.errors.strides[0];
  problem.averages = plan.reduction == Reduction::mean && problem.units != 1;
  const PixelUnits units = pixel_units(in.x.dtype, in.y.dtype);
  problem.rescales_x = units.x_maximum.has_value();
  problem.rescales_y = units.y_maximum.has_value();
  const Layout range = axes.range_layout(plan.check, in.data_range, plan.x.shape, context);
  problem.range_type = range.type;
  problem.range_stride = range.image;
  problem.range = static_cast<Real>(plan.data_range);
  problem.clamping = clamping_of<Real>(plan.clamp);
  problem.decibels = static_cast<Real>(10 / std::numbers::ln10);
  return problem;
}

Buffers buffers_of(const Tensors& tensors) {
  return {{bytes_of(tensors.in.x), bytes_of(tensors.in.y), bytes_of(tensors.in.mask),
           bytes_of(tensors.grad_x), bytes_of(tensors.grad_y), bytes_of(tensors.in.data_range),
           bytes_of(tensors.result), bytes_of(tensors.errors)}};
}

template <class Real>
void run_chunks(void (*kernel)(const peak_ratio::Problem<Real>&, const Buffers&, int64_t),
                const peak_ratio::Problem<Real>& problem, const Buffers& buffers,
                const Context& context) {
  const double work = 8.0 * peak_ratio::kCpuPiece * static_cast<double>(problem.walk.pieces);
  cpu::run_tasks(context, "psnr", problem.units * problem.chunks, work, 0,
                 [&](int64_t chunk, void*) { kernel(problem, buffers, chunk); });
}

template <class Real>
void forward(const Checked& plan, const Tensors& tensors, const Context& context) {
  const peak_ratio::Problem<Real> problem = problem_of<Real>(plan, tensors, context);
  Buffers buffers = buffers_of(tensors);
  if (context.device != Device::cpu) return launch_forward(problem, buffers, context);
  Workspace workspace(context);
  buffers.at[peak_ratio::kPartials] = workspace.take<Real>(2 * problem.units * problem.chunks);
  if (problem.averages != 0) buffers.at[peak_ratio::kRatios] = workspace.take<Real>(problem.units);
  run_chunks<Real>(HF_CHOOSE(context, psnr_sum_chunk<Real>), problem, buffers, context);
  for (int64_t unit = 0; unit < problem.units; ++unit) {
    sum_alone<peak_ratio::UnitTerms<Real>>(problem, buffers, unit);
  }
  const peak_ratio::Ratios all = {0, problem.units, problem.units, problem.units};
  if (problem.averages != 0) sum_alone<peak_ratio::RatioTerms<Real>>(all, buffers, 0);
}

template <class Real>
void backward(const Checked& plan, const Tensors& tensors, const Context& context) {
  const peak_ratio::Problem<Real> problem = problem_of<Real>(plan, tensors, context);
  const Buffers buffers = buffers_of(tensors);
  if (context.device != Device::cpu) return launch_backward(problem, buffers, context);
  run_chunks<Real>(HF_CHOOSE(context, psnr_chunk_gradient<Real>), problem, buffers, context);
}

}  // namespace

PsnrPlan::PsnrPlan(const TensorSpec& x, const TensorSpec& y, const PsnrOptions& options)
    : checked_(std::make_shared<Checked>(check_options(x, y, options))) {}

const TensorSpec& PsnrPlan::result() const { return checked_->result; }
const TensorSpec& PsnrPlan::errors() const { return checked_->errors; }

const ShapeRule& PsnrPlan::result_rule() const { return checked_->result_rule; }

const ShapeRule& PsnrPlan::ratios_rule() const { return checked_->ratios_rule; }

void PsnrPlan::check(const PsnrInputs& inputs) const {
  check_inputs(*checked_, inputs, {});
  checked_->inspector.check(inputs.x, inputs.y, inputs.mask, inputs.data_range);
}

void PsnrPlan::run(const PsnrInputs& inputs, const OutputView& result, const OutputView& errors,
                   const Context& context) const {
  const Checked& plan = *checked_;
  check_inputs(plan, inputs, context);
  plan.check.writable("result", result, plan.result, context);
  plan.check.writable("errors", errors, plan.errors, context);
  plan.inspector.inspect(inputs.x, inputs.y, inputs.mask, inputs.data_range, context);
  const Tensors tensors = {inputs, result, errors, std::nullopt, std::nullopt};
  if (plan.result.dtype == DType::float64) return forward<double>(plan, tensors, context);
  forward<float>(plan, tensors, context);
}

void PsnrPlan::run_backward(const PsnrInputs& inputs, const InputView& errors,
                            const InputView& upstream, const std::optional<OutputView>& grad_x,
                            const std::optional<OutputView>& grad_y, const Context& context) const {
  const Checked& plan = *checked_;
  check_inputs(plan, inputs, context);
  plan.check.matches("errors", errors, plan.errors, context);
  plan.check.matches("upstream", upstream, plan.result, context);
  const auto check_gradient = [&](const char* name, const OutputView& view, const TensorSpec& of) {
    plan.check.that<TypeError>(is_floating(of.dtype), name, " needs a floating-point image; got ",
                               of.dtype);
    plan.check.writable(name, view, of, context);
  };
  if (grad_x) check_gradient("grad_x", *grad_x, plan.x);
  if (grad_y) check_gradient("grad_y", *grad_y, plan.y);
  const Tensors tensors = {inputs, upstream, errors, grad_x, grad_y};
  if (plan.result.dtype == DType::float64) return backward<double>(plan, tensors, context);
  backward<float>(plan, tensors, context);
}

}  // namespace halofuse
