// Calls of halofuse/torch.h, as an operator through which test_libtorch.py makes them.
#include <torch/library.h>

#include <limits>

#include "halofuse/torch.h"

namespace {

namespace ours = halofuse::torch;
using halofuse::Padding;
using halofuse::Reduction;
using Tensors = std::vector<at::Tensor>;

// Each name is that of the same call in Python; any other gets the default loss.
Tensors call(const std::string& name, const Tensors& t) {
  ours::LossOptions options;
  if (name == "ssim") {
    options.window.size = 5;
    return {ours::ssim(t[0], t[1], options)};
  }
  if (name == "ssim-map") {
    options.window = {3, std::nullopt, std::nullopt};
    options.reduction = Reduction::none;
    return {ours::ssim(t[0], t[1], options)};
  }
  if (name == "ssim-masked") {
    options.mask = t[2];
    options.padding = Padding::reflect;
    options.reduction = Reduction::image;
    return {ours::ssim(t[0], t[1], options)};
  }
  if (name == "ssim-bytes") {
    options.data_range = 255;
    options.window.taps = {1, 3, 2};
    return {ours::ssim(t[0], t[1], options)};
  }
  if (name == "ssim-last") {
    options.padding = Padding::replicate;
    options.reduction = Reduction::channel;
    options.channels_last = true;
    return {ours::ssim(t[0], t[1], options)};
  }
  if (name == "ssim3d") {
    options.window.size = 3;
    options.padding = Padding::zeros;
    return {ours::ssim3d(t[0], t[1], options)};
  }
  if (name == "l1_ssim_loss") {
    options.padding = Padding::zeros;
    options.return_terms = true;
    const ours::Loss loss = ours::l1_ssim_loss_in_full(t[0], t[1], options);
    return {loss.loss, loss.l1, loss.ssim};
  }
  if (name == "l1_ssim_loss-extras") {
    options.adjusted = t[2];
    options.pixel_weight = t[3];
    options.mask = t[4];
    options.data_ranges = t[5];
    options.window.size = 3;
    options.adjust_luminance = options.return_map = true;
    options.mask_mode = halofuse::MaskMode::multiply;
    const ours::Loss loss = ours::l1_ssim_loss_in_full(t[0], t[1], options);
    return {loss.loss, loss.map};
  }
  if (name == "l1_ssim_loss_and_grad") {
    options.window.size = 3;
    const ours::Loss loss = ours::l1_ssim_loss_and_grad(t[0], t[1], options, t[2].item<double>());
    return {loss.loss, loss.grad_x};
  }
  if (name == "l1_ssim_loss-steps") {
    options.alpha = t[2];
    options.background = t[3];
    options.color_matrix = t[4];
    options.color_offset = t[5];
    options.target_alpha = t[6];
    options.window.size = 3;
    options.clamp.emplace();
    options.pixel_loss = halofuse::PixelLoss::charbonnier;
    options.pixel_eps = 0.1;
    return {ours::l1_ssim_loss(t[0], t[1], options)};
  }
  if (name == "l1_ssim_loss_and_grad-numbers") {
    options.alpha = t[2];
    options.numbers = {{0.2, 0.5, 0.9}, {0.9, 0.1, 0, 0, 1, 0, 0.2, 0, 0.7}, {}};
    options.clamp = {0.25, std::numeric_limits<double>::infinity()};
    options.multiscale.emplace().weights = {0.4, 0.6};
    options.window.size = 3;
    options.wrt = {"alpha", "x"};
    const ours::Loss loss = ours::l1_ssim_loss_and_grad(t[0], t[1], options);
    return {loss.loss, loss.grad_alpha, loss.grad_x};
  }
  if (name == "wrt") {
    options.wrt = {"alpha"};
    return {ours::l1_ssim_loss_and_grad(t[0], t[1], options).loss};
  }
  if (name == "ms_ssim") {
    ours::MsSsimOptions scales;
    scales.weights = {0.3, 0.7};
    scales.window.size = 3;
    scales.mask = t[2];
    return {ours::ms_ssim(t[0], t[1], scales)};
  }
  if (name == "stacks") {
    ours::MsSsimOptions scales;
    scales.weights = {0.3, 0.7};
    scales.volumes = true;
    scales.halve = {false, true, true};
    scales.windows = {{1, {}, {}}, {3, 0.8, {}}, {3, 1.5, {}}};
    return {ours::ms_ssim(t[0], t[1], scales)};
  }
  if (name == "lncc") {
    ours::LnccOptions correlation;
    correlation.pixel_weight = t[2];
    correlation.mask = t[3];
    correlation.windows = {{3, {}, {}}, {5, {}, {}}};
    correlation.reduction = Reduction::image;
    return {ours::lncc(t[0], t[1], correlation)};
  }
  if (name == "lncc3d") return {ours::lncc3d(t[0], t[1])};
  if (name == "lncc_loss") return {ours::lncc_loss(t[0], t[1])};
  if (name == "psnr" || name == "psnr-bytes") {
    ours::PsnrOptions ratio;
    if (name == "psnr") ratio.mask = t[2];
    if (name != "psnr") ratio.data_range = 255, ratio.reduction = Reduction::channel;
    return {ours::psnr(t[0], t[1], ratio)};
  }
  if (name == "psnr-clamped-volumes") {
    ours::PsnrOptions ratio;
    ratio.volumes = true, ratio.clamp = halofuse::Clamp{0.25, 0.75};
    return {ours::psnr(t[0], t[1], ratio)};
  }
  if (name == "blur3d") return {ours::gaussian_blur3d(t[0], {0.6}, {1.0, 3}, {2.0, 5})};
  if (name == "sobel3d") return {ours::separable_filter3d(t[0], {1, 1, 1}, {1, 2, 1}, {-1, 0, 1})};
  ours::FilterOptions valid;
  valid.padding = Padding::valid;
  if (name == "gaussian_blur") return {ours::gaussian_blur(t[0], {0.6}, valid, {{1.0, 3}})};
  if (name == "sobel") return {ours::separable_filter(t[0], {1, 2, 1}, {-1, 0, 1}, valid)};
  if (t.size() > 2) options.pixel_weight = t[2];
  return {ours::l1_ssim_loss(t[0], t[1], options)};
}

}  // namespace

TORCH_LIBRARY(halofuse_test, library) { library.def("call", call); }
