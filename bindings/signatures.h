// The operators that Python can call through their signatures.
#pragma once

#include <vector>

#include "halofuse/signature.h"

namespace halofuse::python {

inline std::vector<const Signature*> signatures() {
  return {&ssim_signature(),   &ssim_with_derivatives_signature(),
          &lncc_signature(),   &psnr_signature(),
          &filter_signature(), &moments_signature(),
          &conv2d_signature(), &integrated_conv_signature()};
}

}  // namespace halofuse::python
