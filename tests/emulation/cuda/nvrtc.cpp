// Stands in for NVRTC. Its "machine code" is the program's text, which driver.cpp compiles.
//
// It is of CUDA 12.0, and a copy whose name ends in 13 is of 13.0. With a file named in
// HALOFUSE_TEST_COMPILING, it adds a line there for each program, and then waits for as long as
// the file is there.
#include <dlfcn.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

namespace {

bool is_of_13() {
  Dl_info self = {};
  dladdr(reinterpret_cast<void*>(is_of_13), &self);
  return std::string(self.dli_fname).ends_with("13");
}

std::vector<int> capabilities() {
  if (is_of_13()) return {75, 80, 86, 87, 89, 90, 100, 120, 121};
  return {70, 75, 80, 86, 89, 90, 100, 120};
}

void wait_if_asked(const char* option) {
  const char* file = std::getenv("HALOFUSE_TEST_COMPILING");
  if (file == nullptr) return;
  std::ofstream(file, std::ios::app) << option << '\n';
  while (std::filesystem::exists(file)) std::this_thread::sleep_for(std::chrono::milliseconds(5));
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the names are NVRTC's.
extern "C" {

int nvrtcVersion(int* major, int* minor) {
  *major = is_of_13() ? 13 : 12;
  *minor = 0;
  return 0;
}
const char* nvrtcGetErrorString(int /*status*/) { return "an error"; }

int nvrtcGetNumSupportedArchs(int* count) {
  *count = static_cast<int>(capabilities().size());
  return 0;
}
int nvrtcGetSupportedArchs(int* known) {
  std::ranges::copy(capabilities(), known);
  return 0;
}

int nvrtcCreateProgram(std::string** program, const char* text) {
  *program = new std::string(text);
  return 0;
}
int nvrtcDestroyProgram(std::string** program) {
  delete *program;
  return 0;
}
int nvrtcCompileProgram(const std::string* /*program*/, int /*count*/, const char** options) {
  wait_if_asked(options[0]);
  return 0;
}

int nvrtcGetCUBINSize(const std::string* program, std::size_t* size) {
  *size = program->size();
  return 0;
}
int nvrtcGetCUBIN(const std::string* program, char* code) {
  std::ranges::copy(*program, code);
  return 0;
}
int nvrtcGetPTXSize(const std::string* program, std::size_t* size) {
  return nvrtcGetCUBINSize(program, size);
}
int nvrtcGetPTX(const std::string* program, char* code) { return nvrtcGetCUBIN(program, code); }
}
// NOLINTEND(readability-identifier-naming)
