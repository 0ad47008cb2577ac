// A library that is opened at run time, so that halofuse links nothing of any GPU's vendor.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <utility>

namespace halofuse {

// It is never closed.
class SharedLibrary {
 public:
  // A bare name is looked for where the system looks.
  static std::optional<SharedLibrary> open(const std::filesystem::path& path);
  // Only if the process has loaded it already.
  static std::optional<SharedLibrary> find_loaded(const std::filesystem::path& name);
  // The one that an environment variable names, if it is set. Throws BackendError if that is none.
  static std::optional<SharedLibrary> chosen_by(const char* variable);

  // Converts to a pointer to any function.
  struct Symbol {
    void* address;

    template <class Function>
    operator Function*() const {
      return reinterpret_cast<Function*>(address);
    }
  };

  // Throws BackendError if there is none.
  Symbol operator[](const std::string& name) const;
  bool has(const std::string& name) const;

  // The file that a function of it was loaded from.
  std::filesystem::path file_of(const std::string& name) const;

 private:
  SharedLibrary(void* handle, std::filesystem::path path)
      : handle_(handle), path_(std::move(path)) {}
  static std::optional<SharedLibrary> of(void* handle, const std::filesystem::path& path);

  void* handle_;
  std::filesystem::path path_;
};

}  // namespace halofuse
