// Recovers an image from noise by gradient descent on the L1 + SSIM loss.
#include <ATen/Context.h>
#include <halofuse/torch.h>
#include <torch/optim/adam.h>

#include <cstdio>

int main() {
  const at::Device device = at::hasCUDA() ? at::kCUDA : at::kCPU;
  const at::Tensor side = torch::linspace(-1, 1, 128, device);
  const at::Tensor radius = torch::hypot(side.unsqueeze(1), side);
  const at::Tensor rings = torch::tensor({20.0F, 30.0F, 40.0F}, device).view({3, 1, 1});
  const at::Tensor target = 0.5 + 0.5 * torch::cos(rings * radius);  // (C, H, W)
  const at::Tensor image = torch::rand_like(target).requires_grad_();
  const auto score = [&] { return halofuse::torch::ssim(image.detach(), target).item<double>(); };

  halofuse::torch::LossOptions options;
  options.padding = halofuse::Padding::zeros;  // as in 3D Gaussian Splatting

  const double before = score();
  torch::optim::Adam optimiser({image}, 0.05);
  for (int step = 0; step < 200; ++step) {
    optimiser.zero_grad();
    halofuse::torch::l1_ssim_loss(image, target, options).backward();
    optimiser.param_groups()[0].options().set_lr(0.05 * (1 - step / 200.0));
    optimiser.step();
  }
  std::printf("SSIM %.4f -> %.4f on %s\n", before, score(), device.str().c_str());
}
