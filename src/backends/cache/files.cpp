#include "backends/cache/files.h"

#include <cerrno>
#include <chrono>
#include <thread>
#include <utility>

#include "backends/process.h"

#if defined(_WIN32)
#include <io.h>
#include <windows.h>
#else
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#endif

namespace halofuse::cache {

namespace fs = std::filesystem;

Turn::Turn(fs::path file) : file_(std::move(file)) {
  using namespace std::chrono_literals;
  const auto deadline = std::chrono::steady_clock::now() + 1min;
  while (must_wait() && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(10ms);
}

#if defined(_WIN32)

std::optional<fs::path> user_cache_folder() { return path_setting("LOCALAPPDATA"); }

// A folder inherits its parent's permissions, and those of a user's profile are private.
void make_private_folder(const fs::path& folder) {
  std::error_code ignored;
  fs::create_directories(folder, ignored);
}

bool is_exposed(const fs::path& /*folder*/) { return false; }
bool is_writable(const fs::path& folder) { return _waccess(folder.c_str(), 2) == 0; }

bool Turn::must_wait() {
  HANDLE opened = CreateFileW(file_.c_str(), GENERIC_WRITE, 0, nullptr, OPEN_ALWAYS,
                              FILE_FLAG_DELETE_ON_CLOSE, nullptr);
  if (opened == INVALID_HANDLE_VALUE) return GetLastError() == ERROR_SHARING_VIOLATION;
  handle_ = opened;
  return false;
}

Turn::~Turn() {
  if (handle_ != nullptr) CloseHandle(handle_);
}

#else

std::optional<fs::path> user_cache_folder() {
  if (auto chosen = path_setting("XDG_CACHE_HOME"); chosen && chosen->is_absolute()) return chosen;
  const auto home = path_setting("HOME");
  return home ? std::optional(*home / ".cache") : std::nullopt;
}

void make_private_folder(const fs::path& folder) {
  std::error_code ignored;
  fs::create_directories(folder.parent_path(), ignored);
  mkdir(folder.c_str(), S_IRWXU);
}

bool is_exposed(const fs::path& folder) {
  struct stat status = {};
  if (stat(folder.c_str(), &status) != 0) return false;
  const bool is_anothers = status.st_uid != geteuid() && status.st_uid != 0;
  return is_anothers || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0;
}

bool is_writable(const fs::path& folder) { return access(folder.c_str(), W_OK | X_OK) == 0; }

bool Turn::must_wait() {
  if (descriptor_ < 0)
    descriptor_ = open(file_.c_str(), O_CREAT | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR);
  return descriptor_ >= 0 && flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

Turn::~Turn() {
  if (descriptor_ < 0) return;
  unlink(file_.c_str());
  flock(descriptor_, LOCK_UN);  // A child that was forked meanwhile still has the file open.
  close(descriptor_);
}

#endif

}  // namespace halofuse::cache
