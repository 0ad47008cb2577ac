// The build under test claims to be for "75-real,86-real,100".
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "backends/cuda/runtime.h"
#include "halofuse/backends.h"
#include "halofuse/error.h"

namespace halofuse {
namespace {

using emulation::machine;

testing::AssertionResult obstacle_has(const std::string& words) {
  const std::string obstacle = cuda_status().obstacle;
  return testing::AssertionResult(obstacle.find(words) != std::string::npos) << obstacle;
}

int current_device() {
  int device = -1;
  cudaGetDevice(&device);
  return device;
}

class CudaRuntime : public testing::Test {
  void SetUp() override { machine = {}; }
};

TEST_F(CudaRuntime, MachineCodeServesItsGenerationAndPtxEveryLaterOne) {
  for (const int capability : {75, 86, 89, 100, 120}) {
    machine.gpus = {{capability}};
    EXPECT_EQ(cuda_status().obstacle, "") << capability;
  }
  for (const int capability : {80, 90}) {
    machine.gpus = {{capability}};
    EXPECT_TRUE(obstacle_has("this build is for 75-real,86-real,100. On this machine, reinstall"));
  }
}

TEST_F(CudaRuntime, AGpuThatNoBuildCouldServeIsNotSentToReinstall) {
  machine.gpus = {{61}};
  EXPECT_TRUE(obstacle_has("compute capability 6.1, and the kernels need 7.0"));
  EXPECT_FALSE(obstacle_has("reinstall"));
}

TEST_F(CudaRuntime, AVoltaNeedsCuda12) {
  machine.gpus = {{70}};
  EXPECT_TRUE(obstacle_has("nvcc of CUDA 12"));
}

TEST_F(CudaRuntime, OneUsableGpuIsEnough) {
  machine.gpus = {{61}, {86}};
  EXPECT_EQ(cuda_status().obstacle, "");
}

TEST_F(CudaRuntime, AnOldDriverIsToldFromAMissingOne) {
  machine.driver = 11040;
  EXPECT_TRUE(obstacle_has("driver is for CUDA 11.4 and this build is for 12.9. Update"));
  machine.driver = 0;
  EXPECT_TRUE(obstacle_has("no NVIDIA driver"));
}

TEST_F(CudaRuntime, AScopeLeavesAThreadWithNoContextAsItWas) {
  machine.gpus.resize(2);
  {
    const cuda::DeviceScope scope(1);
    EXPECT_EQ(current_device(), 1);
  }
  EXPECT_TRUE(machine.contexts.empty());
  EXPECT_EQ(machine.gpus[0].context_users, 0);
  EXPECT_EQ(machine.gpus[1].context_users, 0);
}

TEST_F(CudaRuntime, AScopeRestoresTheDeviceThatWasCurrent) {
  machine.gpus.resize(3);
  const cuda::DeviceScope outer(2);
  {
    const cuda::DeviceScope inner(0);
    EXPECT_EQ(current_device(), 0);
  }
  EXPECT_EQ(current_device(), 2);
  EXPECT_THROW(cuda::DeviceScope{3}, BackendError);
  EXPECT_EQ(current_device(), 2);
}

TEST_F(CudaRuntime, AKernelsSharedMemoryLimitIsSetOnceOnEachDevice) {
  machine.gpus.resize(2);
  static const char kKernels[2] = {};
  for (int launch = 0; launch < 3; ++launch) {
    cuda::allow_all_shared_memory(0, &kKernels[0]);
    cuda::allow_all_shared_memory(1, &kKernels[0]);
    cuda::allow_all_shared_memory(1, &kKernels[1]);
  }
  const int beside_the_static = cudaDevAttrMaxSharedMemoryPerBlockOptin - 16;
  EXPECT_EQ(machine.gpus[0].shared_limits, std::vector(1, beside_the_static));
  EXPECT_EQ(machine.gpus[1].shared_limits, std::vector(2, beside_the_static));
}

TEST_F(CudaRuntime, CapturesAreToldApart) {
  unsigned long long streams[] = {0, 1, 2};
  EXPECT_EQ(cuda_capture(nullptr), 0U);
  EXPECT_EQ(cuda_capture(&streams[0]), 0U);
  EXPECT_NE(cuda_capture(&streams[1]), 0U);
  EXPECT_NE(cuda_capture(&streams[1]), cuda_capture(&streams[2]));
}

}  // namespace
}  // namespace halofuse
