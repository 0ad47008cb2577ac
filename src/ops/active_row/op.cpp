// Checks a call's views against its plan, and runs the stages.
#include <algorithm>
#include <cstdint>

#include "core/check.h"
#include "core/image_axes.h"
#include "core/workspace.h"
#include "halofuse/active_row.h"
#include "ops/active_row/call.h"
#include "ops/active_row/split_k.h"

namespace halofuse {
namespace {

using namespace active_row;

DType arithmetic_of(DType dtype) { return dtype == DType::float64 ? dtype : DType::float32; }

// Eight elements of any dtype are a whole number of 16-byte vectors. cuBLAS's half-precision
// products gain more from rows of whole 128-byte lines than the further padding costs them.
int granule_of(Device device, DType dtype, bool for_vendor) {
  if (device == Device::cpu) return 1;
  return for_vendor && size_of(dtype) == 2 ? 64 : 8;
}

// The bias gradient is summed in at most 256 parts, each a multiple of 64 samples.
int64_t part_rows_of(int64_t samples) {
  return 64 * std::max<int64_t>(ceil_div<int64_t>(samples, int64_t{64} * 256), 1);
}

Stages stages_for(Device device, DType dtype) {
  const bool wide = dtype == DType::float64;
  if (device == Device::cpu) return wide ? cpu_stages<double>() : cpu_stages<float>();
  return wide ? gpu_stages<double>() : gpu_stages<float>();
}

void check_contiguous(const Checker& check, std::string_view name, const InputView& view) {
  const Dims expected = contiguous_strides(view.shape);
  for (int axis = 0; axis < view.shape.rank() && view.shape.product() > 0; ++axis) {
    check.that(view.shape[axis] == 1 || view.strides[axis] == expected[axis], name,
               " must be contiguous; got the strides ", view.strides);
  }
}

void bind_mask(const Checker& check, Call& call, const InputView& active) {
  check.matches("active", active, {DType::boolean, {call.problem.outputs}}, call.context);
  call.problem.mask_stride = active.strides[0];
  call.buffers.at[kMask] = bytes_of(active);
}

void bind_table(const Checker& check, Call& call, const InputView& table) {
  check.matches("table", table, active_row_table({DType::boolean, {call.problem.outputs}}),
                call.context);
  check_contiguous(check, "table", table);
  check.that(call.context.device == Device::metal ||
                 reinterpret_cast<std::uintptr_t>(table.data) % sizeof(int32_t) == 0,
             "table must be aligned to 4 bytes");
  call.buffers.at[kTable] = bytes_of(table);
}

}  // namespace

Matrix active_row::matrix_of(const InputView& view, Device device) {
  const int last = view.shape.rank() - 1;
  Matrix matrix{};
  matrix.type = element_of(view.dtype);
  matrix.column_stride = view.strides[last];
  int64_t rows = 1;
  for (int axis = last - 1; axis >= 0 && view.shape.product() > 0; --axis) {
    if (view.shape[axis] == 1) continue;
    if (rows > 1 && view.strides[axis] != rows * matrix.row_stride) {
      matrix.inner_sizes[matrix.inner_axes] = rows;
      matrix.inner_strides[matrix.inner_axes++] = matrix.row_stride;
      rows = 1;
    }
    if (rows == 1) matrix.row_stride = view.strides[axis];
    rows *= view.shape[axis];
  }
  int64_t elements = view.shape[last] | matrix.row_stride;
  for (const int64_t stride : matrix.inner_strides) elements |= stride;
  // A Metal handle says nothing of its alignment.
  const auto address = reinterpret_cast<std::uintptr_t>(view.data);
  matrix.aligned = device == Device::cuda && matrix.column_stride == 1 &&
                   (address | elements * size_of(view.dtype)) % 16 == 0;
  return matrix;
}

// Checks views against a plan, and enters them in a call.
class ActiveRowPlan::Binder {
 public:
  Binder(const ActiveRowPlan& plan, const Context& context)
      : check(plan.op_),
        call{context},
        stages(stages_for(context.device, plan.dtype_)),
        plan_(plan) {
    check.runnable(context);
    Problem& problem = call.problem;
    problem.samples = plan.samples_;
    problem.inputs = static_cast<int>(plan.inputs_);
    problem.outputs = static_cast<int>(plan.outputs_);
    problem.part_rows = part_rows_of(plan.samples_);
    problem.parts = static_cast<int>(ceil_div(plan.samples_, problem.part_rows));
    for (Matrix* matrix : {&problem.x, &problem.grad_y, &problem.weight, &problem.grad_x,
                           &problem.grad_weight, &problem.grad_bias}) {
      matrix->type = kAbsent;
    }
  }

  Matrix bind(Slot slot, const InputView& view) {
    call.buffers.at[slot] = bytes_of(view);
    return matrix_of(view, call.context.device);
  }

  Matrix input(Slot slot, std::string_view name, const InputView& view, const Dims& shape) {
    check.matches(name, view, {plan_.dtype_, shape}, call.context);
    return bind(slot, view);
  }

  Matrix gradient(Slot slot, std::string_view name, const OutputView& view, const Dims& shape) {
    const bool serves =
        is_floating(view.dtype) && arithmetic_of(view.dtype) == arithmetic_of(plan_.dtype_);
    check.writable(name, view, {serves ? view.dtype : plan_.dtype_, shape}, call.context);
    return bind(slot, view);
  }

  Matrix packed(Slot slot, std::string_view name, const InputView& view, const TensorSpec& spec) {
    check.matches(name, view, spec, call.context);
    check_contiguous(check, name, view);
    return bind(slot, view);
  }

  void parameter_gradients(const std::optional<OutputView>& weight,
                           const std::optional<OutputView>& bias) {
    if (weight) {
      call.problem.grad_weight =
          gradient(kGradWeight, "grad_weight", *weight, {plan_.outputs_, plan_.inputs_});
    }
    if (bias) call.problem.grad_bias = gradient(kGradBias, "grad_bias", *bias, {plan_.outputs_});
  }

  ActiveRowPacking make_room(int64_t count, bool for_vendor) {
    call.problem.granule = granule_of(call.context.device, plan_.dtype_, for_vendor);
    const ActiveRowPacking specs = plan_.padded(count, call.problem.granule);
    call.problem.capacity = static_cast<int>(specs.weight.shape[0]);
    return specs;
  }

  Checker check;
  Call call;
  Stages stages;

 private:
  const ActiveRowPlan& plan_;
};

void list_active_rows(const InputView& active, const OutputView& table, const Context& context) {
  const Checker check("ActiveRows");
  check.runnable(context);
  active_row_table(active);
  Call call{context};
  call.problem.outputs = static_cast<int>(active.shape[0]);
  bind_mask(check, call, active);
  bind_table(check, call, table);
  stages_for(context.device, DType::float32).list(call);
}

ActiveRowPacking ActiveRowPlan::packing(int64_t count, Device device) const {
  Checker(op_).enumerator("device", device, Device::metal);
  return padded(count, granule_of(device, dtype_, true));
}

ActiveRowPacking ActiveRowPlan::padded(int64_t count, int granule) const {
  Checker(op_).that(count >= 0 && count <= outputs_, "count must be from 0 to ", outputs_, "; got ",
                    count);
  const int64_t width = ceil_div<int64_t>(count, granule) * granule;
  return {{dtype_, {samples_, width}},
          {dtype_, {width, inputs_}},
          {arithmetic_of(dtype_), {ceil_div(samples_, part_rows_of(samples_)), width}}};
}

void ActiveRowPlan::gather(const ActiveRowList& rows, const InputView& grad_y,
                           const OutputView& packed_grad_y, const std::optional<InputView>& weight,
                           const std::optional<OutputView>& packed_weight,
                           const std::optional<OutputView>& bias_sums,
                           const Context& context) const {
  Binder binder(*this, context);
  Problem& problem = binder.call.problem;
  const ActiveRowPacking specs = binder.make_room(rows.count, true);
  bind_table(binder.check, binder.call, rows.table);
  problem.grad_y = binder.input(kGradY, "grad_y", grad_y, y_shape_);
  binder.packed(kPackedGradY, "packed_grad_y", packed_grad_y, specs.grad_y);
  binder.check.that(weight.has_value() == packed_weight.has_value(),
                    "weight and packed_weight must be given together");
  if (weight && packed_weight) {
    problem.weight = binder.input(kWeight, "weight", *weight, {outputs_, inputs_});
    problem.packed_weight =
        binder.packed(kPackedWeight, "packed_weight", *packed_weight, specs.weight);
  }
  if (bias_sums) binder.packed(kBiasSums, "bias_sums", *bias_sums, specs.bias_sums);
  problem.sums_bias = bias_sums.has_value();
  binder.stages.gather(binder.call);
}

void ActiveRowPlan::scatter(const ActiveRowList& rows,
                            const std::optional<InputView>& packed_grad_weight,
                            const std::optional<OutputView>& grad_weight,
                            const std::optional<InputView>& bias_sums,
                            const std::optional<OutputView>& grad_bias,
                            const Context& context) const {
  Binder binder(*this, context);
  const ActiveRowPacking specs = binder.make_room(rows.count, true);
  bind_table(binder.check, binder.call, rows.table);
  binder.check.that(packed_grad_weight.has_value() == grad_weight.has_value(),
                    "packed_grad_weight and grad_weight must be given together");
  binder.check.that(bias_sums.has_value() == grad_bias.has_value(),
                    "bias_sums and grad_bias must be given together");
  if (packed_grad_weight) {
    binder.call.problem.packed_grad_weight =
        binder.packed(kPackedGradWeight, "packed_grad_weight", *packed_grad_weight, specs.weight);
  }
  if (bias_sums) binder.packed(kBiasSums, "bias_sums", *bias_sums, specs.bias_sums);
  binder.parameter_gradients(grad_weight, grad_bias);
  binder.stages.scatter(binder.call);
}

void ActiveRowPlan::run(const ActiveRowInputs& inputs, const ActiveRowGradients& gradients,
                        const Context& context) const {
  Binder binder(*this, context);
  Call& call = binder.call;
  Problem& problem = call.problem;
  bind_mask(binder.check, call, inputs.active);
  problem.grad_y = binder.input(kGradY, "grad_y", inputs.grad_y, y_shape_);
  binder.check.that(!gradients.x || inputs.weight, "the gradient of x needs the weight");
  binder.check.that(!gradients.weight || inputs.x, "the gradient of the weight needs x");
  if (gradients.x && inputs.weight) {
    problem.weight = binder.input(kWeight, "weight", *inputs.weight, {outputs_, inputs_});
    problem.grad_x = binder.gradient(kGradX, "grad_x", *gradients.x, x_shape_);
  }
  if (gradients.weight && inputs.x) problem.x = binder.input(kX, "x", *inputs.x, x_shape_);
  binder.parameter_gradients(gradients.weight, gradients.bias);

  Workspace workspace(context);
  const auto take = [&](Slot slot, const TensorSpec& spec) {
    const int64_t bytes = spec.shape.product() * static_cast<int64_t>(size_of(spec.dtype));
    return binder.bind(slot, {workspace.take<uint8_t>(bytes), spec.dtype, spec.shape});
  };
  int64_t most_rows = outputs_;
  if (inputs.rows) {
    bind_table(binder.check, call, inputs.rows->table);
    most_rows = inputs.rows->count;
  } else {
    take(kTable, active_row_table(inputs.active));
    binder.stages.list(call);
    if (context.device == Device::cpu) most_rows = *buffer_of<int32_t>(call.buffers, kTable);
  }

  const ActiveRowPacking specs = binder.make_room(most_rows, false);
  take(kPackedGradY, specs.grad_y);
  if (gradients.x) problem.packed_weight = take(kPackedWeight, specs.weight);
  if (gradients.bias) take(kBiasSums, specs.bias_sums);
  problem.sums_bias = gradients.bias.has_value();
  binder.stages.gather(call);

  const Tiling tiling = binder.stages.tiling(call);
  problem.tile = tiling.tile;
  int64_t weight_chunks = 0;
  if (gradients.weight && inputs_ > 0 && problem.capacity > 0) {
    problem.budget = tiling.budget;
    // Enough chunks and partial sums for any count; a product that is split keeps to the budget.
    const int64_t splits = most_splits(problem);
    const int64_t tiles = tiles_of(problem, problem.capacity);
    const int64_t budget_rows = tiling.budget / tiles_of(problem, 1) * tiling.tile;
    const int64_t rows = splits > 1 ? std::min(splits * problem.capacity, budget_rows) : 0;
    const int64_t columns = ceil_div<int64_t>(inputs_, kRun) * kRun;
    problem.packed_grad_weight = take(kPackedGradWeight, {arithmetic_of(dtype_), {rows, columns}});
    weight_chunks = std::clamp<int64_t>(tiling.budget, tiles, tiles * splits);
  }
  binder.stages.products(call, gradients.x ? tiles_of(problem, samples_) : 0, weight_chunks);
  binder.stages.scatter(call);
}

}  // namespace halofuse
