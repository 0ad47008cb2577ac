#include "backends/cuda/nvrtc.h"

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <vector>

#include "backends/shared_library.h"
#include "halofuse/error.h"

namespace halofuse::cuda {
namespace {

struct Nvrtc {
  using Program = void*;
  using GetSize = int (*)(Program, std::size_t*);
  using GetBytes = int (*)(Program, char*);

  SharedLibrary library;

  int (*get_version)(int* major, int* minor) = library["nvrtcVersion"];
  const char* (*describe)(int status) = library["nvrtcGetErrorString"];
  int (*count_architectures)(int* count) = library["nvrtcGetNumSupportedArchs"];
  int (*get_architectures)(int* capabilities) = library["nvrtcGetSupportedArchs"];
  int (*create)(Program*, const char* text, const char* name, int, const char* const*,
                const char* const*) = library["nvrtcCreateProgram"];
  int (*destroy)(Program*) = library["nvrtcDestroyProgram"];
  int (*compile)(Program, int count, const char* const* options) = library["nvrtcCompileProgram"];

  void check(int status, const std::string& log = "") const {
    if (status != 0)
      throw BackendError("halofuse: NVRTC reports: " + std::string(describe(status)) + "\n" + log);
  }

  int version() const {
    int major = 0;
    int minor = 0;
    check(get_version(&major, &minor));
    return 1000 * major + 10 * minor;
  }

  // `part` is "CUBIN", "PTX" or "ProgramLog".
  std::string read(Program program, const std::string& part) const {
    std::size_t size = 0;
    check(static_cast<GetSize>(library[("nvrtcGet" + part + "Size").c_str()])(program, &size));
    std::string bytes(size, '\0');
    check(static_cast<GetBytes>(library[("nvrtcGet" + part).c_str()])(program, bytes.data()));
    return bytes;
  }
};

SharedLibrary find_nvrtc() {
  if (const char* chosen = std::getenv("HALOFUSE_NVRTC")) {  // NOLINT(*-mt-unsafe)
    if (const auto library = SharedLibrary::open(chosen)) return *library;
    throw BackendError("halofuse: HALOFUSE_NVRTC names no library: " + std::string(chosen));
  }
  for (const auto find : {SharedLibrary::find_loaded, SharedLibrary::open}) {
    for (const char* name : {"libnvrtc.so.13", "libnvrtc.so.12"}) {
      if (const auto library = find(name)) return *library;
    }
  }
  throw BackendError("halofuse: the CUDA kernels need NVRTC: pip install nvidia-cuda-nvrtc");
}

const Nvrtc& nvrtc() {
  static const Nvrtc& only = *new Nvrtc{find_nvrtc()};
  return only;
}

}  // namespace

int compiled_capability(int capability) {
  int count = 0;
  nvrtc().check(nvrtc().count_architectures(&count));
  std::vector<int> known(count);
  nvrtc().check(nvrtc().get_architectures(known.data()));
  std::erase_if(known, [&](int one) { return one > capability; });
  if (known.empty()) throw BackendError("halofuse: this NVRTC is too new for the GPU");
  return std::ranges::max(known);
}

std::string compile(const std::string& program, int capability) {
  const Nvrtc& api = nvrtc();
  const int target = compiled_capability(capability);
  const std::string architecture =
      (target == capability ? "-arch=sm_" : "-arch=compute_") + std::to_string(target);
  std::vector<const char*> options = {architecture.c_str(), "-std=c++17", "-default-device"};
  if (api.version() >= 12040) options.push_back("-minimal");

  Nvrtc::Program handle = nullptr;
  api.check(api.create(&handle, program.c_str(), "halofuse.cu", 0, nullptr, nullptr));
  const std::unique_ptr<Nvrtc::Program, int (*)(Nvrtc::Program*)> owner(&handle, api.destroy);
  const int status = api.compile(handle, static_cast<int>(options.size()), options.data());
  api.check(status, api.read(handle, "ProgramLog"));
  return api.read(handle, target == capability ? "CUBIN" : "PTX");
}

}  // namespace halofuse::cuda
