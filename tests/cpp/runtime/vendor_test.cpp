#include <algorithm>
#include <fstream>
#include <vector>

#include "backends/cuda/driver.h"
#include "emulation/driver_record.h"
#include "halofuse/halofuse.h"
#include "machine.h"

namespace halofuse::test {
namespace {

using emulation::driver_record;

class Gpus : public Machine {
 protected:
  // A folder with a copy of the stand-in for NVRTC, under a real one's name.
  fs::path folder_with_nvrtc(const std::string& major) const {
    fs::create_directories(scratch / major / "lib64");
    fs::copy_file(STAND_IN, scratch / major / "lib64" / ("libnvrtc.so." + major));
    return scratch / major / "lib64";
  }

  void expect_obstacle(const char* gpus, const char* driver, const char* words) const {
    process([=] {
      set("HALOFUSE_TEST_CAPABILITY", gpus);
      set("HALOFUSE_TEST_DRIVER", driver);
      EXPECT_TRUE(has(cuda_status().obstacle, words));
    });
  }
};

void double_on(Device device, int ordinal = 0) {
  std::vector<float> values = {1, 2, 3};
  const float factor = 2;
  Context context;
  context.device = device;
  context.device_index = ordinal;
  context.allocate = [](std::size_t) { return nullptr; };
  rescale({values.data(), DType::float32, {3}}, {&factor, DType::float32, {}}, 1, context);
  EXPECT_EQ(values, (std::vector<float>{2, 4, 6}));
}

TEST_F(Gpus, WhatCannotRunIsNamed) {
  expect_obstacle("86", "0", "no NVIDIA driver is installed");
  expect_obstacle("86", "11040", "driver is for CUDA 11.4, and the kernels need 12.0. Update");
  expect_obstacle("", "13000", "no CUDA-capable device");
  expect_obstacle("61", "13000", "compute capability 6.1, and the kernels need 7.0");
}

TEST_F(Gpus, OneUsableGpuIsEnough) {
  process([] {
    set("HALOFUSE_TEST_CAPABILITY", "61 86");
    const GpuStatus status = cuda_status();
    EXPECT_EQ(status.obstacle, "");
    EXPECT_TRUE(has(status.gpus.at(0).obstacle, "need 7.0"));
    EXPECT_EQ(status.gpus.at(1).architecture, "sm_86");
    EXPECT_EQ(driver_record().contexts_held, 0);
    double_on(Device::cuda, 1);
    EXPECT_THROW(double_on(Device::cuda, 0), BackendError);
    EXPECT_THROW(double_on(Device::cuda, 2), BackendError);
  });
}

TEST_F(Gpus, TheCallersCompilerComesBeforeAToolkitsIfItSuits) {
  const fs::path callers = folder_with_nvrtc("13");
  const fs::path toolkit = folder_with_nvrtc("12").parent_path();
  const auto expect_compilers = [&](const char* driver, const char* first, const char* second) {
    process([&] {
      unsetenv("HALOFUSE_NVRTC");
      set("CUDA_HOME", toolkit);
      set("HALOFUSE_TEST_CAPABILITY", "86 70");
      set("HALOFUSE_TEST_DRIVER", driver);
      search_for_compilers_in({scratch / "nowhere", callers});
      EXPECT_TRUE(has(cuda_status().gpus.at(0).compiler, first));
      EXPECT_TRUE(has(cuda_status().gpus.at(1).compiler, second));
    });
  };
  expect_compilers("13000", "/13/lib64/", "/12/lib64/");
  expect_compilers("12080", "/12/lib64/", "/12/lib64/");
}

TEST_F(Gpus, ACompilerThatIsTooNewIsRefused) {
  const fs::path compiler = folder_with_nvrtc("13") / "libnvrtc.so.13";
  process([&] {
    set("HALOFUSE_NVRTC", compiler);
    set("HALOFUSE_TEST_CAPABILITY", "86 70");
    set("HALOFUSE_TEST_DRIVER", "12080");
    EXPECT_TRUE(has(cuda_status().gpus.at(0).obstacle, "13.0 is too new for the driver"));
    EXPECT_TRUE(has(cuda_status().gpus.at(1).obstacle, "13.0 is too new for a GPU of sm_70"));
    set("HALOFUSE_NVRTC", scratch / "missing");
    EXPECT_TRUE(has(cuda_status().obstacle, "HALOFUSE_NVRTC must name a library"));
  });
}

// A Jetson's 8.7 cannot run the machine code of 8.6.
TEST_F(Gpus, EachArchitectureAndCompilerHasItsOwnEntryAndAnUnknownGpuGetsPtx) {
  const fs::path newer = folder_with_nvrtc("13") / "libnvrtc.so.13";
  const auto run = [&](const fs::path& compiler) {
    process([&] {
      set("HALOFUSE_NVRTC", compiler);
      set("HALOFUSE_TEST_CAPABILITY", "86 86 87");
      for (int ordinal = 0; ordinal < 3; ++ordinal) {
        double_on(Device::cuda, ordinal);
        EXPECT_EQ(driver_record().last_device, ordinal);
      }
    });
  };
  for (const fs::path& compiler : {fs::path(STAND_IN), newer, newer}) run(compiler);
  std::vector<std::string> entries;
  for (const fs::path& file : fs::directory_iterator(scratch / "kernels")) {
    std::string length, name, version, size, architecture;
    std::ifstream(file) >> length >> name >> version >> size >> architecture;
    entries.push_back(version += architecture);
  }
  std::ranges::sort(entries);
  EXPECT_EQ(entries, (std::vector<std::string>{"12.0-arch=compute_86", "12.0-arch=sm_86",
                                               "13.0-arch=sm_86", "13.0-arch=sm_87"}));
}

TEST_F(Gpus, AScopeRestoresTheDeviceThatWasCurrentOrNone) {
  process([] {
    set("HALOFUSE_TEST_CAPABILITY", "86 86 86");
    const cuda::Driver driver = cuda::Driver::open();
    const auto current = [&] {
      int device = -1;
      driver.current_device(&device);
      return device;
    };
    {
      const cuda::DeviceScope outer(driver, 2);
      double_on(Device::cuda, 0);
      EXPECT_EQ(current(), 2);
      EXPECT_THROW(cuda::DeviceScope(driver, 3), BackendError);
      EXPECT_EQ(current(), 2);
    }
    EXPECT_EQ(current(), -1);
    EXPECT_EQ(driver_record().contexts_held, 0);
  });
}

TEST_F(Gpus, ATunedKernelsSharedMemoryLimitIsSetOnceOnEachDevice) {
  process([] {
    set("HALOFUSE_TEST_CAPABILITY", "86 75");
    constexpr std::size_t kPixels = std::size_t{22} * 240;
    const std::vector<float> image(kPixels, 1);
    std::vector<float> blurred(kPixels);
    const InputView input(image.data(), DType::float32, {22, 240});
    Context context;
    context.device = Device::cuda;
    context.allocate = [](std::size_t) { return nullptr; };
    for (const int ordinal : {0, 1, 0, 1, 1}) {
      context.device_index = ordinal;
      FilterPlan::gaussian_blur(input).run(input, {blurred.data(), DType::float32, {22, 240}},
                                           context);
    }
    EXPECT_NEAR(blurred[500], 1, 1e-6);
    EXPECT_EQ(driver_record().limits_set, 2);
  });
}

TEST_F(Gpus, AChildThatIsForkedWhileAThreadCompilesDoesNotWaitForIt) {
  process([&] {
    const fs::path compiling = scratch / "compiling";
    set("HALOFUSE_TEST_COMPILING", compiling);
    std::thread thread([] { double_on(Device::cuda); });
    wait_for(compiling);
    const auto child = [&] {
      unsetenv("HALOFUSE_TEST_COMPILING");
      set("HALOFUSE_CACHE_DIR", scratch / "another");
      double_on(Device::cuda);
    };
    { const Child awaited(child); }
    fs::remove(compiling);
    thread.join();
  });
}

TEST_F(Gpus, CapturesAreToldApart) {
  process([] {
    std::uint64_t streams[] = {0, 1, 2};
    for (const auto capture_of : {cuda_capture, hip_capture}) {
      EXPECT_EQ(capture_of(nullptr), 0U);
      EXPECT_EQ(capture_of(&streams[0]), 0U);
      EXPECT_NE(capture_of(&streams[1]), 0U);
      EXPECT_NE(capture_of(&streams[1]), capture_of(&streams[2]));
    }
  });
}

TEST_F(Gpus, HipRunsOnTheDeviceThatIsNamed) {
  process([] {
    set("HALOFUSE_TEST_CAPABILITY", "86 86");
    set("HALOFUSE_TEST_ARCHITECTURE", "gfx90a:xnack-");
    EXPECT_EQ(hip_status().gpus.at(1).architecture, "gfx90a:xnack-");
    for (const int ordinal : {1, 0}) {
      double_on(Device::hip, ordinal);
      EXPECT_EQ(driver_record().last_device, ordinal);
    }
    EXPECT_THROW(double_on(Device::hip, 2), BackendError);
  });
}

TEST_F(Gpus, WithoutItsRuntimeHipSaysWhatToDo) {
  process([] {
    unsetenv("HALOFUSE_HIP_RUNTIME");
    EXPECT_TRUE(has(hip_status().obstacle, "Import PyTorch for ROCm, or link libamdhip64"));
  });
}

}  // namespace
}  // namespace halofuse::test
