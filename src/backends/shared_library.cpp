#include "backends/shared_library.h"

#include "backends/process.h"
#include "halofuse/error.h"

#if defined(_WIN32)
#include <windows.h>
#else
#include <dlfcn.h>
#endif

namespace halofuse {
namespace {

using std::filesystem::path;

#if defined(_WIN32)
// What a library needs may lie beside it.
void* load(path file) {
  return LoadLibraryExW(file.make_preferred().c_str(), nullptr,
                        file.is_absolute() ? LOAD_WITH_ALTERED_SEARCH_PATH : 0);
}
void* loaded(const path& name) {
  HMODULE library = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_PIN, name.c_str(), &library);
  return library;
}
void* symbol(void* library, const char* name) {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(library), name));
}
path file_with(void* library, void* /*address*/) {
  std::wstring name(32768, 0);
  name.resize(GetModuleFileNameW(static_cast<HMODULE>(library), name.data(), 32768));
  return name;
}
#else
void* load(const path& file) { return dlopen(file.c_str(), RTLD_LAZY | RTLD_LOCAL); }
void* loaded(const path& name) { return dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD); }
void* symbol(void* library, const char* name) { return dlsym(library, name); }
path file_with(void* /*library*/, void* address) {
  Dl_info found = {};
  return dladdr(address, &found) == 0 ? "" : found.dli_fname;
}
#endif

}  // namespace

std::optional<SharedLibrary> SharedLibrary::of(void* handle, const path& path) {
  if (handle == nullptr) return std::nullopt;
  return SharedLibrary(handle, path);
}

std::optional<SharedLibrary> SharedLibrary::open(const path& path) { return of(load(path), path); }

std::optional<SharedLibrary> SharedLibrary::find_loaded(const path& name) {
  return of(loaded(name), name);
}

std::optional<SharedLibrary> SharedLibrary::chosen_by(const char* variable) {
  const auto chosen = path_setting(variable);
  if (!chosen) return std::nullopt;
  if (auto library = open(*chosen)) return library;
  throw BackendError("halofuse: " + std::string(variable) +
                     " must name a library that can be loaded; got " + text_of(*chosen));
}

SharedLibrary::Symbol SharedLibrary::operator[](const std::string& name) const {
  if (!has(name)) throw BackendError("halofuse: " + text_of(path_) + " has no " + name);
  return {symbol(handle_, name.c_str())};
}

bool SharedLibrary::has(const std::string& name) const {
  return symbol(handle_, name.c_str()) != nullptr;
}

path SharedLibrary::file_of(const std::string& name) const {
  return file_with(handle_, (*this)[name].address);
}

}  // namespace halofuse
