#include "backends/process.h"

#include <atomic>
#include <charconv>
#include <cstdlib>

#include "halofuse/error.h"

#if !defined(_WIN32)
#include <pthread.h>
#endif

namespace halofuse {

std::optional<std::filesystem::path> path_setting(const char* name) {
#if defined(_WIN32)
  const wchar_t* value = _wgetenv(std::filesystem::path(name).c_str());
#else
  const char* value = std::getenv(name);
#endif
  if (value == nullptr || *value == 0) return std::nullopt;
  return value;
}

std::optional<std::int64_t> number_setting(const char* name) {
  const auto setting = path_setting(name);
  if (!setting) return std::nullopt;
  const std::string text = text_of(*setting);
  std::int32_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || *end != 0 || number < 0)
    throw BackendError("halofuse: " + std::string(name) + " must be a whole number; got " + text);
  return number;
}

int fork_count() {
  static std::atomic<int> forks;
#if !defined(_WIN32)
  // Threads that race here only make a fork count twice.
  static std::atomic<bool> is_counting;
  if (!is_counting) is_counting = pthread_atfork(nullptr, nullptr, [] { ++forks; }) == 0;
#endif
  return forks;
}

}  // namespace halofuse
