// The L1 + SSIM loss and its gradient, on the program's own buffers.
#include <halofuse/halofuse.h>

#include <vector>

#include "flat_images.h"

namespace hf = halofuse;

int main() {
  const std::vector<float> render(kPixels, kRender);
  const std::vector<float> target(kPixels, kTarget);
  std::vector<float> gradient(kPixels);
  float loss = 0;

  const hf::Dims shape = {kChannels, kHeight, kWidth};
  const hf::InputView x(render.data(), hf::DType::float32, shape);
  const hf::InputView y(target.data(), hf::DType::float32, shape);
  hf::SsimOutputs outputs;
  outputs.result = hf::OutputView(&loss, hf::DType::float32, {});
  outputs.grad_x = hf::OutputView(gradient.data(), hf::DType::float32, shape);

  // Plan once, and run at every step.
  const hf::SsimPlan plan = hf::SsimPlan::l1_ssim_loss(x, y, kSsimWeight);
  plan.run({x, y}, outputs);

  return check("CPU", loss, gradient) ? 0 : 1;
}
