// MS-SSIM. The result is a product, so the weight of each scale's gradient is known only once all
// the values are. Each scale therefore gives its value and its own gradient in one pass, and the
// weights are applied on the way back up the pyramid.
#include <algorithm>
#include <limits>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "backends/cpu/team.h"
#include "backends/gpu.h"
#include "core/workspace.h"
#include "ops/similarity/cpu/pyramid.h"
#include "ops/similarity/exact/plan.h"
#include "ops/similarity/gpu/launch.h"
#include "ops/similarity/plan.h"
#include "ops/similarity/product.h"
#include "ops/similarity/volume/plan.h"

namespace halofuse::similarity {
namespace {

using Checked = SsimPlan::Checked;

// One wave of a large GPU. Nearly always they find nothing to do, and should be quick to leave.
constexpr int kRecountGroups = 256;

Halves halves_of(const Checked& plan) {
  const std::vector<bool>& halve = plan.scales->halve;
  return {plan.axes.slice >= 0 && halve.front(), halve[halve.size() - 2], halve.back()};
}

const std::optional<OutputView>& gradient_of(const SsimOutputs& outputs, Image image) {
  if (image == kImageAdjusted) return outputs.grad_adjusted;
  return image == kImageX ? outputs.grad_x : outputs.grad_y;
}

template <class Real, class Operation, class OnCpu>
void sweep(const Context& context, KernelSpec kernel, const typename Operation::Parameters& step,
           const Buffers& buffers, OnCpu on_cpu) {
  const Extents& size = Operation::extents(step);
  const int64_t slices = size.images * size.channels * size.slices;
  if (context.device != Device::cpu) {
    using Kernel = Sweep<Operation>;
    kernel.knowing("halves_slices", step.halves.slices != 0)
        .knowing("halves_rows", step.halves.rows != 0)
        .knowing("halves_columns", step.halves.columns != 0);
    return launch(context, kernel.with_real<Real>(),
                  slices * Kernel::groups_down(size) * Kernel::groups_across(size), step, buffers);
  }
  const int bands = ceil_div<int>(size.rows, Operation::kRows);
  const double work = 100.0 * static_cast<double>(slices) * size.rows * size.columns;
  cpu::run_tasks(context, "ssim_pyramid", slices * bands, work, 0, [&](int64_t task, void*) {
    on_cpu(step, buffers, plane_at(size, task / bands / size.slices),
           static_cast<int>(task / bands % size.slices),
           static_cast<int>(task % bands * Operation::kRows));
  });
}

template <class Real>
class Pyramid {
 public:
  Pyramid(const Checked& plan, const SsimInputs& in, const SsimOutputs& out, const Context& context)
      : plan_(plan),
        in_(in),
        out_(out),
        context_(context),
        workspace_(context),
        extents_(plan.axes.extents(plan.x.shape)),
        halves_(halves_of(plan)),
        count_(static_cast<int>(plan.scales->weights.size())),
        planes_(extents_.images * extents_.channels),
        chunks_(static_cast<int>(ceil_div<int64_t>(kRecountGroups, std::max<int64_t>(planes_, 1)))),
        values_(workspace_.take<Real>(count_ * planes_)),
        recounts_(workspace_.take<Real>(2 * planes_ * count_ * chunks_)),
        whole_{problem_of<Real>(plan, in, out, context), similarity::buffers_of(in, out),
               plan.result.shape.product(), context, Workspace(context)} {}

  void run() {
    scales_.reserve(count_);
    SsimInputs finest = in_;
    finest.upstream.reset();
    finest.gain = 1;
    add_scale(plan_, finest);
    const bool finest_waits = !spare_.empty();
    for (int index = 0; index < count_; ++index) {
      if (index > 0 || !finest_waits) evaluate(index);
      if (index + 1 < count_) pool(index);
    }
    if (finest_waits) evaluate(0);
    multiply();
    if (out_.grad_adjusted) unpool(0, kImageAdjusted);
    for (int index = std::max(count_ - 2, 0); index >= 0; --index) {
      if (out_.grad_x) unpool(index, kImageX);
      if (out_.grad_y) unpool(index, kImageY);
    }
  }

 private:
  struct Scale {
    Checked plan;
    SsimInputs inputs;
    SsimOutputs outputs;
    std::uint8_t* residues;
  };

  OutputView temporary(const Dims& shape) {
    return {workspace_.take<Real>(shape.product()), plan_.result.dtype, shape};
  }

  // For a coarse scale's images, which are done with once it has been evaluated. If the finest
  // scale's gradient needs a temporary, they borrow that, and that scale is evaluated last.
  std::uint8_t* take_briefly(std::size_t bytes) {
    constexpr std::size_t kAlignment = 256;
    bytes = ceil_div(bytes, kAlignment) * kAlignment;
    if (spare_.empty() || bytes > spare_.size() - borrowed_) return workspace_.take<char>(bytes);
    return &spare_[std::exchange(borrowed_, borrowed_ + bytes)];
  }

  void add_scale(Checked plan, const SsimInputs& inputs) {
    const bool is_finest = scales_.empty();
    plan.formula = kSimilarity;
    plan.is_scale = true;
    plan.options.reduction = Reduction::channel;
    plan.plan_result();
    // An infinite C1 makes the luminance term exactly 1.
    const bool is_coarsest = static_cast<int>(scales_.size()) + 1 == count_;
    plan.options.k1 = is_coarsest ? plan_.options.k1 : std::numeric_limits<double>::infinity();

    // A narrow gradient is rounded only once, when it is whole.
    const auto own = [&](const std::optional<OutputView>& gradient) -> std::optional<OutputView> {
      if (!gradient || (is_finest && gradient->dtype == plan_.result.dtype)) return gradient;
      const OutputView wide = temporary(plan.x.shape);
      if (is_finest && context_.device != Device::metal)  // whose handles take no offset
        spare_ = {bytes_of(wide), wide.shape.product() * sizeof(Real)};
      return wide;
    };
    SsimOutputs outputs;
    outputs.result = OutputView(values_, plan.result.dtype, plan.result.shape);
    if (is_finest && needs_l1(whole_.problem)) outputs.l1_term = temporary(plan.result.shape);
    outputs.grad_x = own(out_.grad_x);
    outputs.grad_y = own(out_.grad_y);
    std::uint8_t* residues =
        is_finest ? nullptr : take_briefly(plan.x.shape.product() * sizeof(std::uint16_t));
    scales_.push_back({std::move(plan), inputs, outputs, residues});
  }

  Step<Real> step_of(int index, Image image = kImageX) const {
    const Scale& fine = scales_[index];
    const Scale& coarse = scales_[std::min(index + 1, count_ - 1)];
    return {index == 0 ? whole_.problem : problem_of<Real>(fine.plan, fine.inputs, {}, context_),
            coarse.plan.axes.extents(coarse.plan.x.shape),
            coarse.plan.axes.layout(coarse.inputs.x),
            kNoLayout,
            kNoLayout,
            halves_,
            plan_.scales->pads_odd_sides,
            index,
            count_,
            image};
  }

  Buffers buffers_of(int index) const {
    Buffers buffers =
        index == 0 ? whole_.buffers : similarity::buffers_of(scales_[index].inputs, {});
    if (index > 0) buffers.at[kResidues] = scales_[index].residues;
    buffers.at[kScaleValues] = values_;
    buffers.at[kRecounts] = recounts_;
    return buffers;
  }

  void evaluate(int index) const {
    const Scale& scale = scales_[index];
    run_one_scale<Real>(scale.plan, scale.inputs, scale.outputs, context_,
                        {index * planes_, scale.residues});
    recount(index);
  }

  void recount(int index) const {
    const Scale& scale = scales_[index];
    Call<Real> call = {problem_of<Real>(scale.plan, scale.inputs, {}, context_), buffers_of(index),
                       planes_, context_, Workspace(context_)};
    const int64_t each = planes_ * chunks_;
    call.problem.dissimilarity_sums = {2 * each * index, chunks_};
    call.problem.l1_sums = {2 * each * index + each, chunks_};
    call.buffers.at[kPartials] = recounts_;
    call.problem.totals_centres = call.problem.totals_pixels = 0;
    const Recount<Real> which = {values_, index * planes_,
                                 recount_limit<Real>(index + 1 == count_)};
    if (is_square_ssim(call.problem)) return exact::recount(call, which);
    volume::orient(call.problem);
    context_.device == Device::cpu ? volume::run_on_cpu(call, &which)
                                   : volume::run_on_gpu(call, &which);
  }

  void pool(int index) {
    const Extents fine = scales_[index].plan.axes.extents(scales_[index].plan.x.shape);
    const bool is_volume = plan_.axes.slice >= 0;
    const auto pooled = [](int side, int halves) { return halves != 0 ? ceil_div(side, 2) : side; };
    Dims shape = {fine.images, fine.channels};
    if (is_volume) shape.push_back(pooled(fine.slices, halves_.slices));
    shape.push_back(pooled(fine.rows, halves_.rows));
    shape.push_back(pooled(fine.columns, halves_.columns));

    Checked plan = plan_;
    plan.x = plan.y = {plan_.result.dtype, shape};
    plan.holds_difference_and_sum = true;
    plan.options.clamp.reset();
    plan.options.pixel_loss = PixelLoss::l1;
    plan.axes = ImageAxes::of(plan.check, "x", shape, is_volume ? 3 : 2, false);
    const auto image = [&] {
      return InputView(take_briefly(shape.product() * sizeof(Real)), plan_.result.dtype, shape);
    };
    SsimInputs coarse = {image(), image(), std::nullopt, in_.data_range};
    if (in_.mask && plan_.options.mask_mode == MaskMode::hide) coarse.mask = temporary(shape);
    add_scale(std::move(plan), coarse);

    Buffers buffers = buffers_of(index);
    buffers.at[kCoarseDifference] = bytes_of(coarse.x);
    buffers.at[kCoarseSum] = bytes_of(coarse.y);
    buffers.at[kCoarseMask] = bytes_of(coarse.mask);
    buffers.at[kCoarseResidues] = scales_.back().residues;
    const Step<Real> step = step_of(index);
    sweep<Real, Pool<Real>>(
        context_,
        knowing_steps({"ssim_pool", "ops/similarity/pyramid.h",
                       "similarity::Sweep<similarity::Pool<Real, Known, Facts, composites>>"},
                      step.fine),
        step, buffers, HF_CHOOSE(context_, ssim_pool<Real>));
  }

  // Each scale has surveyed its own mask, for the means of its planes. The pixel term's is pooled.
  void multiply() {
    whole_.problem.totals_centres = 0;
    if (!needs_l1(whole_.problem)) whole_.problem.totals_pixels = 0;
    context_.device == Device::cpu ? survey_on_cpu(whole_) : survey_on_gpu(whole_);
    Product<Real> product = {whole_.problem, count_, chunks_, {}};
    std::copy_n(plan_.scales->weights.begin(), count_, product.exponents);
    Buffers buffers = buffers_of(0);
    buffers.at[kPixelMeans] = bytes_of(scales_[0].outputs.l1_term);
    const int64_t results = whole_.results;
    if (context_.device != Device::cpu)
      return launch(
          context_,
          KernelSpec("ssim_multiply", "ops/similarity/product.h", "similarity::Multiply<Real>")
              .with_real<Real>(),
          results, product, buffers);
    for (int64_t result = 0; result < results; ++result) {
      sum_alone<ProductTerms<Real>>(product, buffers, result);
    }
  }

  void unpool(int index, Image image) const {
    const Scale& fine = scales_[index];
    const Scale& coarse = scales_[std::min(index + 1, count_ - 1)];
    const std::optional<OutputView>& own = gradient_of(fine.outputs, image);
    const std::optional<OutputView>& gradient = index == 0 ? gradient_of(out_, image) : own;
    Step<Real> step = step_of(index, image);
    step.own_gradient = fine.plan.axes.layout(own);
    step.gradient = fine.plan.axes.layout(gradient);
    Buffers buffers = buffers_of(index);
    buffers.at[kCoarseMask] = bytes_of(coarse.inputs.mask);
    buffers.at[kOwnGradient] = bytes_of(own);
    buffers.at[kCoarseGradient] = bytes_of(gradient_of(coarse.outputs, image));
    buffers.at[kGradient] = bytes_of(gradient);
    constexpr std::string_view kHeader = "ops/similarity/unpool.h";
    sweep<Real, Unpool<Real>>(
        context_,
        reads_images(step)
            ? knowing_images(
                  {"ssim_unpool", kHeader,
                   "similarity::Sweep<similarity::Unpool<Real, Known, true, Known, composites>>"},
                  step.fine)
            : KernelSpec("ssim_unpool", kHeader,
                         "similarity::Sweep<similarity::Unpool<Real, Known>>"),
        step, buffers, HF_CHOOSE(context_, ssim_unpool<Real>));
  }

  const Checked& plan_;
  const SsimInputs& in_;
  const SsimOutputs& out_;
  const Context& context_;
  Workspace workspace_;
  Extents extents_;
  Halves halves_;
  int count_;
  int64_t planes_;
  int chunks_;
  std::uint8_t* values_;
  std::uint8_t* recounts_;
  Call<Real> whole_;  // as the caller made it
  std::vector<Scale> scales_;
  std::span<std::uint8_t> spare_;
  std::size_t borrowed_ = 0;
};

}  // namespace

template <class Real>
void run_all_scales(const Checked& plan, const SsimInputs& in, const SsimOutputs& out,
                    const Context& context) {
  Pyramid<Real>(plan, in, out, context).run();
}

template void run_all_scales<float>(const Checked&, const SsimInputs&, const SsimOutputs&,
                                    const Context&);
template void run_all_scales<double>(const Checked&, const SsimInputs&, const SsimOutputs&,
                                     const Context&);

}  // namespace halofuse::similarity
