// The loss of halofuse/torch.h, as an operator that frameworks.py can time.
#include <torch/library.h>

#include "halofuse/torch.h"

TORCH_LIBRARY(halofuse_bench, library) {
  library.def("loss", [](const at::Tensor& x, const at::Tensor& y) {
    halofuse::torch::LossOptions options;
    options.padding = halofuse::Padding::zeros;
    return halofuse::torch::l1_ssim_loss(x, y, options);
  });
}
