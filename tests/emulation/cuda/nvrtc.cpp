// Stands in for NVRTC. Its "machine code" is the program's text, which driver.cpp compiles.
#include <algorithm>
#include <array>
#include <cstddef>
#include <string>

namespace {

constexpr std::array kCapabilities = {70, 75, 80, 86, 89, 90, 100, 120};

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the names are NVRTC's.
extern "C" {

int nvrtcVersion(int* major, int* minor) {
  *major = 12;
  *minor = 0;
  return 0;
}
const char* nvrtcGetErrorString(int /*status*/) { return "an error"; }

int nvrtcGetNumSupportedArchs(int* count) {
  *count = kCapabilities.size();
  return 0;
}
int nvrtcGetSupportedArchs(int* capabilities) {
  std::ranges::copy(kCapabilities, capabilities);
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
int nvrtcCompileProgram(const std::string* /*program*/) { return 0; }

int nvrtcGetProgramLogSize(const std::string* /*program*/, std::size_t* size) {
  *size = 0;
  return 0;
}
int nvrtcGetProgramLog(const std::string* /*program*/, char* /*log*/) { return 0; }

int nvrtcGetCUBINSize(const std::string* program, std::size_t* size) {
  *size = program->size();
  return 0;
}
int nvrtcGetCUBIN(const std::string* program, char* code) {
  std::ranges::copy(*program, code);
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
