// The L1 + SSIM loss and its gradient, on the program's own CUDA stream and buffers.
#include <cuda_runtime.h>
#include <halofuse/halofuse.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

#include "flat_images.h"

namespace hf = halofuse;

namespace {

constexpr int kNoGpu = 77;

void require(cudaError_t status) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "%s\n", cudaGetErrorString(status));
  std::exit(1);
}

}  // namespace

int main() {
  if (const hf::GpuStatus status = hf::cuda_status(); !status.obstacle.empty()) {
    std::printf("CUDA: not run. %s\n", status.obstacle.c_str());
    return kNoGpu;
  }
  cudaStream_t stream = nullptr;
  require(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));

  // Memory is taken and given back in the stream's order, so nothing waits for the device.
  std::vector<void*> blocks;
  const auto allocate = [&](std::size_t bytes) {
    require(cudaMallocAsync(&blocks.emplace_back(), bytes, stream));
    return blocks.back();
  };
  constexpr std::size_t kBytes = kPixels * sizeof(float);
  const auto upload = [&](const std::vector<float>& image) {
    void* copy = allocate(kBytes);
    require(cudaMemcpyAsync(copy, image.data(), kBytes, cudaMemcpyHostToDevice, stream));
    return copy;
  };

  const std::vector<float> render(kPixels, kRender);
  const std::vector<float> target(kPixels, kTarget);
  const hf::Dims shape = {kChannels, kHeight, kWidth};
  const hf::InputView x(upload(render), hf::DType::float32, shape);
  const hf::InputView y(upload(target), hf::DType::float32, shape);
  hf::SsimOutputs outputs;
  outputs.result = hf::OutputView(allocate(sizeof(float)), hf::DType::float32, {});
  outputs.grad_x = hf::OutputView(allocate(kBytes), hf::DType::float32, shape);

  hf::Context context;
  context.device = hf::Device::cuda;
  context.stream = stream;
  context.allocate = allocate;
  hf::SsimPlan::l1_ssim_loss(x, y, kSsimWeight).run({x, y}, outputs, context);

  std::vector<float> gradient(kPixels);
  float loss = 0;
  constexpr auto kToHost = cudaMemcpyDeviceToHost;
  require(cudaMemcpyAsync(gradient.data(), outputs.grad_x->data, kBytes, kToHost, stream));
  require(cudaMemcpyAsync(&loss, outputs.result->data, sizeof(loss), kToHost, stream));
  for (void* block : blocks) require(cudaFreeAsync(block, stream));
  require(cudaStreamSynchronize(stream));
  require(cudaStreamDestroy(stream));

  return check("CUDA", loss, gradient) ? 0 : 1;
}
