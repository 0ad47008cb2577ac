#include "backends/shared_library.h"

#include "halofuse/error.h"

#if defined(_WIN32)
#include <windows.h>
#else
#include <dlfcn.h>
#endif

namespace halofuse {
namespace {

#if defined(_WIN32)
void* load(const char* path) { return LoadLibraryA(path); }
void* loaded(const char* name) { return GetModuleHandleA(name); }
void* symbol(void* library, const char* name) {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(library), name));
}
#else
void* load(const char* path) { return dlopen(path, RTLD_NOW | RTLD_LOCAL); }
void* loaded(const char* name) { return dlopen(name, RTLD_NOW | RTLD_NOLOAD); }
void* symbol(void* library, const char* name) { return dlsym(library, name); }
#endif

}  // namespace

std::optional<SharedLibrary> SharedLibrary::of(void* handle, const std::string& path) {
  if (handle == nullptr) return std::nullopt;
  return SharedLibrary(handle, path);
}

std::optional<SharedLibrary> SharedLibrary::open(const std::string& path) {
  return of(load(path.c_str()), path);
}

std::optional<SharedLibrary> SharedLibrary::find_loaded(const std::string& name) {
  return of(loaded(name.c_str()), name);
}

SharedLibrary::Symbol SharedLibrary::operator[](const char* name) const {
  void* const address = symbol(handle_, name);
  if (address == nullptr) throw BackendError("halofuse: " + path_ + " has no " + name);
  return {address};
}

}  // namespace halofuse
