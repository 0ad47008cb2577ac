// Stands in for runtime.cpp in a build without CUDA.
#include "halofuse/backends.h"

namespace halofuse {

CudaStatus cuda_status() {
  return {false, "",
          "this build of halofuse has no CUDA kernels. Install the CUDA toolkit, put nvcc on PATH "
          "(or name it in CUDACXX), and reinstall from halofuse's source: HALOFUSE_CUDA=ON pip "
          "install --force-reinstall --no-deps --no-cache-dir ."};
}

}  // namespace halofuse
