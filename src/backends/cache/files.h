// What the cache needs of the file system that the standard library lacks.
#pragma once

#include <filesystem>
#include <optional>

namespace halofuse::cache {

// Where this user's programs keep their caches, if the environment says.
std::optional<std::filesystem::path> user_cache_folder();

// Makes a folder that only this user can enter, unless it exists or cannot be made.
void make_private_folder(const std::filesystem::path& folder);

// Whether it is there, and someone other than this user and root could change it.
bool is_exposed(const std::filesystem::path& folder);
bool is_writable(const std::filesystem::path& folder);

// Keeps other processes from doing the same work at the same time. It ends with its process.
//
// Nothing but time depends on it, so it is done without where files cannot be made or locked, and
// after a minute's wait for a holder that may have been suspended.
class Turn {
 public:
  explicit Turn(std::filesystem::path file);
  ~Turn();
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

 private:
  bool must_wait();

  std::filesystem::path file_;
#if defined(_WIN32)
  void* handle_ = nullptr;
#else
  int descriptor_ = -1;
#endif
};

}  // namespace halofuse::cache
