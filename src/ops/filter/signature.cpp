// Separable filters and Gaussian blur, as every front end calls them.
#include "core/declare.h"
#include "halofuse/filter.h"

namespace halofuse {
namespace {

class Filter {
 public:
  static constexpr std::string_view kName = "separable_filter";
  static constexpr Pass kLastPass = Pass::backward;

  // A Gaussian has sigmas, and sizes unless they are to follow from those. Others have taps.
  struct Options : FilterOptions {
    std::optional<double> sigma_z, sigma_y, sigma_x;
    std::optional<std::int64_t> size_z, size_y, size_x;
    std::vector<double> taps_z, taps_y, taps_x;
    std::int64_t spatial_dims = 2;
  };

  // The backward pass needs the dtype and layout of x, and never looks at the tensor itself.
  struct Tensors {
    InputView x = unbound();
    DeviceTaps taps;
    std::optional<InputView> upstream;
    std::optional<OutputView> result, grad_x;
  };

  static void declare(auto& list, Options& options, Tensors& tensors) {
    list.tensor("x", tensors.x, Role::image, &tensors.grad_x);
    list.tensor("taps_y", tensors.taps.y, Role::other);
    list.tensor("taps_x", tensors.taps.x, Role::other);
    list.option("sigma_y", options.sigma_y);
    list.option("sigma_x", options.sigma_x);
    list.option("size_y", options.size_y);
    list.option("size_x", options.size_x);
    list.option("taps_y", options.taps_y);
    list.option("taps_x", options.taps_x);
    list.option("padding", options.padding, kPaddings);
    list.option("channels_last", options.channels_last);
    list.option("spatial_dims", options.spatial_dims);
    list.tensor("taps_z", tensors.taps.z, Role::other);
    list.option("sigma_z", options.sigma_z);
    list.option("size_z", options.size_z);
    list.option("taps_z", options.taps_z);

    list.output("result", tensors.result);
    list.upstream(tensors.upstream);
  }

  Filter(const Options& options, const Tensors& tensors, Planner& planner)
      : plan_(plan_of(options, tensors, planner.check())) {
    planner.output("result", plan_.result().dtype, plan_.result_rule());
  }

  void run(const Tensors& t, const Context& context) const {
    if (t.result) plan_.run(t.x, *t.result, context, t.taps);
    if (t.upstream && t.grad_x) plan_.run_adjoint(*t.upstream, *t.grad_x, context, t.taps);
  }

 private:
  static FilterPlan plan_of(const Options& options, const Tensors& tensors, const Checker& check) {
    const bool is_volume = spatial_rank(check, options.spatial_dims) == 3;
    check.that(is_volume || !(tensors.taps.z || !options.taps_z.empty() || options.sigma_z),
               options.sigma_z ? "sigma_z" : "taps_z", " needs spatial_dims=3; got 2");
    if (options.sigma_y && options.sigma_x) {
      const Gaussian y = {*options.sigma_y, options.size_y};
      const Gaussian x = {*options.sigma_x, options.size_x};
      check.that(!is_volume || options.sigma_z, "spatial_dims=3 needs a sigma_z; got none");
      if (!options.sigma_z) return FilterPlan::gaussian_blur(tensors.x, y, x, options);
      return FilterPlan::gaussian_blur3d(tensors.x, {*options.sigma_z, options.size_z}, y, x,
                                         options);
    }
    // Taps that are a tensor are planned as that many zeros.
    const auto planned = [&](std::string_view name, const std::optional<InputView>& tensor,
                             const std::vector<double>& listed) {
      if (!tensor) return listed;
      check.that(tensor->shape.rank() == 1, name, " must have one axis; got the shape ",
                 tensor->shape);
      return std::vector<double>(tensor->shape[0]);
    };
    const std::vector<double> y = planned("taps_y", tensors.taps.y, options.taps_y);
    const std::vector<double> x = planned("taps_x", tensors.taps.x, options.taps_x);
    if (!is_volume) return FilterPlan::separable_filter(tensors.x, y, x, options);
    return FilterPlan::separable_filter3d(
        tensors.x, planned("taps_z", tensors.taps.z, options.taps_z), y, x, options);
  }

  FilterPlan plan_;
};

}  // namespace

const Signature& filter_signature() { return signature_of<Filter>(); }

}  // namespace halofuse
