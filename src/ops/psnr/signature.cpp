// PSNR, as every front end calls it.
#include "core/clamp.h"
#include "core/declare.h"
#include "halofuse/psnr.h"

namespace halofuse {
namespace {

class Psnr {
 public:
  static constexpr std::string_view kName = "psnr";
  static constexpr Pass kLastPass = Pass::backward;

  struct Options : PsnrOptions {
    std::int64_t spatial_dims = 2;
    ClampOption bounds;
  };

  struct Tensors {
    PsnrInputs in = {unbound(), unbound()};
    std::optional<InputView> upstream, kept_errors;
    std::optional<OutputView> result, errors, grad_x, grad_y;
  };

  static void declare(auto& list, Options& options, Tensors& tensors) {
    list.tensor("x", tensors.in.x, Role::image, &tensors.grad_x);
    list.tensor("y", tensors.in.y, Role::image, &tensors.grad_y);
    list.tensor("mask", tensors.in.mask, Role::per_pixel);
    list.tensor("data_range", tensors.in.data_range, Role::per_image);
    list.option("data_range", options.data_range);
    list.option("reduction", options.reduction, kReductions);
    list.option("channels_last", options.channels_last);
    list.option("spatial_dims", options.spatial_dims);
    list.option("clamp", options.bounds);

    list.output("result", tensors.result);
    list.kept("errors", tensors.errors, tensors.kept_errors);
    list.upstream(tensors.upstream);
  }

  Psnr(const Options& options, const Tensors& tensors, Planner& planner)
      : plan_(planner.shared_plan([&] {
          return PsnrPlan(tensors.in.x, tensors.in.y, resolved(options, planner.check()));
        })) {
    if (planner.is_thorough()) plan_.check(tensors.in);
    const ShapeRule& ratios = plan_.ratios_rule();
    planner.output("result", plan_.result().dtype, plan_.result_rule());
    planner.output("errors", plan_.errors().dtype, ratios,
                   ratios.size() == 2 ? std::vector{0, 1} : std::vector{0});
  }

  void run(const Tensors& t, const Context& context) const {
    if (t.result && t.errors) plan_.run(t.in, *t.result, flat(*t.errors), context);
    if (t.upstream && t.kept_errors) {
      plan_.run_backward(t.in, flat(*t.kept_errors), *t.upstream, t.grad_x, t.grad_y, context);
    }
  }

 private:
  static PsnrOptions resolved(const Options& declared, const Checker& check) {
    PsnrOptions options = static_cast<const PsnrOptions&>(declared);
    options.volumes = spatial_rank(check, declared.spatial_dims) == 3;
    options.clamp = clamp_of(check, declared.bounds);
    return options;
  }

  // The errors of each channel are (N, C) here, which a shape rule can state, and flat in the plan.
  // Any that cannot be flattened are left for the plan to refuse.
  template <class View>
  static View flat(const View& errors) {
    const Dims& shape = errors.shape;
    if (shape.rank() != 2) return errors;
    const std::int64_t stride = errors.strides[shape[1] == 1 ? 0 : 1];
    if (shape[0] > 1 && errors.strides[0] != stride * shape[1]) return errors;
    return {errors.data, errors.dtype, {shape.product()}, {stride}};
  }

  PsnrPlan plan_;
};

}  // namespace

const Signature& psnr_signature() { return signature_of<Psnr>(); }

}  // namespace halofuse
