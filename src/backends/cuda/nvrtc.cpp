#include "backends/cuda/nvrtc.h"

#include <algorithm>

#include "backends/cuda/driver.h"
#include "backends/process.h"
#include "halofuse/error.h"

namespace halofuse::cuda {
namespace {

using std::filesystem::path;

#if defined(_WIN32)
path library_name(int major) { return "nvrtc64_" + std::to_string(major) + "0_0.dll"; }
path builtins_name(int version) {
  return "nvrtc-builtins64_" + std::to_string(version / 1000) +
         std::to_string(version % 1000 / 10) + ".dll";
}
constexpr const char* kToolkitFolders[] = {"bin/x64", "bin"};
#else
path library_name(int major) { return "libnvrtc.so." + std::to_string(major); }
path builtins_name(int version) { return "libnvrtc-builtins.so." + version_name(version); }
constexpr const char* kToolkitFolders[] = {"lib64", "lib"};
#endif

constexpr int kMajorVersions[] = {13, 12};

// An empty one stands for wherever the system looks.
std::vector<path> folders_to_search() {
  std::vector<path> folders = compiler_folders();
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    if (const auto toolkit = path_setting(variable)) {
      for (const char* folder : kToolkitFolders) folders.push_back(*toolkit / folder);
    }
  }
  folders.emplace_back();
#if !defined(_WIN32)
  folders.emplace_back("/usr/local/cuda/lib64");
#endif
  return folders;
}

int version_of(const SharedLibrary& library) {
  int major = 0;
  int minor = 0;
  static_cast<int (*)(int*, int*)>(library["nvrtcVersion"])(&major, &minor);
  return 1000 * major + 10 * minor;
}

// The latest that it knows, up to this one; or 0.
int nearest_capability(const SharedLibrary& library, int capability) {
  int count = 0;
  static_cast<int (*)(int*)>(library["nvrtcGetNumSupportedArchs"])(&count);
  std::vector<int> known(count);
  static_cast<int (*)(int*)>(library["nvrtcGetSupportedArchs"])(known.data());
  std::erase_if(known, [&](int one) { return one > capability; });
  return known.empty() ? 0 : std::ranges::max(known);
}

Nvrtc set_up(const SharedLibrary& library, int version, int capability, bool is_exact) {
  Compiler compiler = {library, "nvrtc", "NVRTC " + version_name(version)};
  compiler.output = is_exact ? "CUBIN" : "PTX";
  compiler.options = {(is_exact ? "-arch=sm_" : "-arch=compute_") + std::to_string(capability),
                      "-std=c++17", "-default-device"};
  if (version >= 12040) compiler.options.emplace_back("-minimal");
  if (version >= 12090) compiler.options.emplace_back("-no-cache");  // of its own, beside ours
  // It will ask for this by name alone, and not every system then looks beside it.
  SharedLibrary::open(compiler.file().parent_path() / builtins_name(version));
  return {compiler, capability};
}

struct Search {
  int capability;
  int driver_version;
  std::string refusal = {};  // of the first that did not suit

  // A driver runs machine code from any compiler of its own major version, but no later PTX.
  std::optional<Nvrtc> judge(const std::optional<SharedLibrary>& library) {
    if (!library) return std::nullopt;
    const int version = version_of(*library);
    const auto refuse = [&](const std::string& why) {
      if (refusal.empty()) refusal = "NVRTC " + version_name(version) + " is too " + why;
      return std::nullopt;
    };
    if (version < 12000) return refuse("old");
    const int nearest = nearest_capability(*library, capability);
    if (nearest == 0) return refuse("new for a GPU of sm_" + std::to_string(capability));
    const bool is_exact = nearest == capability;
    if (is_exact ? version / 1000 > driver_version / 1000 : version > driver_version)
      return refuse("new for the driver, which is for CUDA " + version_name(driver_version));
    return set_up(*library, version, nearest, is_exact);
  }
};

}  // namespace

Nvrtc find_nvrtc(int capability, int driver_version) {
  Search search = {capability, driver_version};
  if (const auto chosen = SharedLibrary::chosen_by("HALOFUSE_NVRTC")) {
    if (auto found = search.judge(chosen)) return *found;
    throw BackendError("halofuse: " + search.refusal + ". Unset HALOFUSE_NVRTC, or name another");
  }
  for (const int major : kMajorVersions) {
    if (auto found = search.judge(SharedLibrary::find_loaded(library_name(major)))) return *found;
  }
  for (const path& folder : folders_to_search()) {
    for (const int major : kMajorVersions) {
      if (auto found = search.judge(SharedLibrary::open(folder / library_name(major))))
        return *found;
    }
  }
  const bool needs_12 = driver_version < 13000 || capability < 75;
  throw BackendError("halofuse: " +
                     (search.refusal.empty()
                          ? "the CUDA kernels are compiled by NVRTC, and none was found"
                          : search.refusal) +
                     (needs_12 ? ". Install CUDA 12's: pip install nvidia-cuda-nvrtc-cu12"
                               : ". Install CUDA 13's: pip install 'nvidia-cuda-nvrtc==13.*'") +
                     "; or name such a toolkit in CUDA_HOME");
}

}  // namespace halofuse::cuda
