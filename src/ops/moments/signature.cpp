// SSIM's formula alone, as every front end calls it.
#include "core/declare.h"
#include "halofuse/moments.h"

namespace halofuse {
namespace {

class FromMoments {
 public:
  static constexpr std::string_view kName = "ssim_from_moments";
  static constexpr Pass kLastPass = Pass::backward;

  struct Options {
    double c1 = 0;
    double c2 = 0;
  };

  struct Tensors {
    Moments moments = {unbound(), unbound(), unbound(), unbound(), unbound(), unbound()};
    MomentGradients gradients;
    std::optional<InputView> upstream;
    std::optional<OutputView> map;
  };

  static void declare(auto& list, Options& options, Tensors& tensors) {
    std::size_t at = 0;
    for (const char* name : {"mu1", "mu2", "xx", "xy", "mu2_sq", "sigma2_sq"}) {
      list.tensor(name, tensors.moments[at], Role::other, &tensors.gradients[at]);
      ++at;
    }
    list.option("c1", options.c1);
    list.option("c2", options.c2);

    list.output("map", tensors.map);
    list.upstream(tensors.upstream);
  }

  FromMoments(const Options& options, const Tensors& tensors, Planner& planner)
      : options_(options) {
    DType dtype = DType::float32;
    for (const InputView& moment : tensors.moments) {
      if (moment.dtype == DType::float64) dtype = DType::float64;
    }
    planner.output("map", dtype, same_shape(tensors.moments[0].shape.rank()));
  }

  void run(const Tensors& t, const Context& context) const {
    const auto [c1, c2] = options_;
    if (t.map) ssim_from_moments(t.moments, c1, c2, *t.map, context);
    if (t.upstream)
      ssim_from_moments_backward(t.moments, c1, c2, *t.upstream, t.gradients, context);
  }

 private:
  Options options_;
};

}  // namespace

const Signature& moments_signature() { return signature_of<FromMoments>(); }

}  // namespace halofuse
