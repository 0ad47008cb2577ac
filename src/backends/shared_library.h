// A library that is opened at run time, so that halofuse links nothing of any GPU's vendor.
#pragma once

#include <optional>
#include <string>

namespace halofuse {

// It is never closed.
class SharedLibrary {
 public:
  // A bare name is looked for where the system looks.
  static std::optional<SharedLibrary> open(const std::string& path);
  // Only if the process has loaded it already.
  static std::optional<SharedLibrary> find_loaded(const std::string& name);

  // Converts to a pointer to any function.
  struct Symbol {
    void* address;

    template <class Function>
    operator Function*() const {
      return reinterpret_cast<Function*>(address);
    }
  };

  // Throws BackendError if there is none.
  Symbol operator[](const char* name) const;

 private:
  SharedLibrary(void* handle, std::string path) : handle_(handle), path_(std::move(path)) {}
  static std::optional<SharedLibrary> of(void* handle, const std::string& path);

  void* handle_;
  std::string path_;
};

}  // namespace halofuse
