// The back ends read their environment once, so each test runs in processes of its own.
#pragma once

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <string>
#include <thread>

namespace halofuse::test {

namespace fs = std::filesystem;

inline void set(const char* name, const std::string& value) { setenv(name, value.c_str(), 1); }

inline testing::AssertionResult has(const std::string& text, const std::string& words) {
  return testing::AssertionResult(text.find(words) != std::string::npos) << text;
}

inline void wait_for(const fs::path& file) {
  while (!fs::exists(file)) std::this_thread::sleep_for(std::chrono::milliseconds(5));
}

// A forked process, whose failures, crashes and hangs fail the test.
class Child {
 public:
  explicit Child(const std::function<void()>& body) {
    static_cast<void>(std::fflush(nullptr));
    id_ = fork();
    if (id_ != 0) return;
    alarm(300);
    EXPECT_NO_THROW(body());
    static_cast<void>(std::fflush(nullptr));
    _exit(testing::Test::HasFailure() ? 1 : 0);
  }
  ~Child() {
    int status = -1;
    waitpid(id_, &status, 0);
    EXPECT_EQ(status, 0);
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

 private:
  pid_t id_;
};

class Machine : public testing::Test {
 protected:
  Machine() {
    fs::remove_all(scratch);
    fs::create_directories(scratch);
  }
  ~Machine() override { fs::remove_all(scratch); }

  // Starts a process that has the stand-ins, and a cache of this test's.
  Child process(const std::function<void()>& body) const {
    return Child([&] {
      for (const char* name :
           {"HALOFUSE_CUDA_DRIVER", "HALOFUSE_NVRTC", "HALOFUSE_HIP_RUNTIME", "HALOFUSE_HIPRTC"})
        set(name, STAND_IN);
      set("HALOFUSE_CACHE_DIR", scratch);
      unsetenv("HALOFUSE_CACHE_MB");
      body();
    });
  }

  const fs::path scratch = fs::path(SCRATCH) / std::to_string(getpid());
};

}  // namespace halofuse::test
