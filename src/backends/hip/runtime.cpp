#include "backends/hip/runtime.h"

#include <vector>

#include "backends/process.h"
#include "halofuse/error.h"

namespace halofuse::hip {
namespace {

using std::filesystem::path;

#if defined(_WIN32)
constexpr const char* kRuntimeNames[] = {"amdhip64_7.dll", "amdhip64_6.dll"};
std::vector<path> compiler_names(int major, int minor) {
  return {"hiprtc" + std::to_string(10000 + 100 * major + minor).substr(1) + ".dll"};
}
#else
// PyTorch's wheels have theirs under a name with no version.
constexpr const char* kRuntimeNames[] = {"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so"};
std::vector<path> compiler_names(int major, int /*minor*/) {
  return {"libhiprtc.so." + std::to_string(major), "libhiprtc.so"};
}
#endif

std::optional<SharedLibrary> find_runtime() {
  if (auto chosen = SharedLibrary::chosen_by("HALOFUSE_HIP_RUNTIME")) return chosen;
  for (const char* name : kRuntimeNames) {
    if (auto loaded = SharedLibrary::find_loaded(name)) return loaded;
  }
  return std::nullopt;
}

}  // namespace

Runtime Runtime::open() {
  const auto library = find_runtime();
  if (!library) {
    throw BackendError(
        "halofuse: AMD GPUs need the HIP runtime, and this process has not loaded it. Import "
        "PyTorch for ROCm, or link libamdhip64");
  }
  int version = 0;
  static_cast<Status (*)(int*)>((*library)["hipRuntimeGetVersion"])(&version);
  const int major = version / 10'000'000;
  if (major < 6)
    throw BackendError("halofuse: the kernels need ROCm 6 or later; got " + std::to_string(major));
  return {*library, major, version / 100'000 % 100};
}

Compiler Runtime::compiler_for(const std::string& architecture) const {
  auto found = SharedLibrary::chosen_by("HALOFUSE_HIPRTC");
  for (const path& folder : {library.file_of("hipSetDevice").parent_path(), path()}) {
    for (const path& name : compiler_names(major, minor)) {
      if (!found) found = SharedLibrary::open(folder / name);
    }
  }
  const std::string version = std::to_string(major) + "." + std::to_string(minor);
  if (!found) {
    throw BackendError(
        "halofuse: AMD's kernels are compiled by hipRTC, and none was found. Install "
        "that of ROCm " +
        version + ", or name it in HALOFUSE_HIPRTC");
  }
  // hiprtcVersion gives that of the interface, and not of the release.
  return {*found,
          "hiprtc",
          "hipRTC " + version,
          {"--gpu-architecture=" + architecture, "-std=c++17", "-O3"},
          "Code"};
}

void Runtime::check(Status status) const {
  if (status == 0) return;
  take_last_error();  // It is ours to report, and must not surface in the caller's next call too.
  throw BackendError("halofuse: HIP reports: " + std::string(describe(status)));
}

}  // namespace halofuse::hip
