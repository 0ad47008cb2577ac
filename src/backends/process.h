// What the back ends ask of their process: its environment, and whether it has forked.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace halofuse {

// An environment variable, unless it is unset or empty.
std::optional<std::filesystem::path> path_setting(const char* name);
// Throws BackendError unless it is a whole number from 0 up.
std::optional<std::int64_t> number_setting(const char* name);

// It is greater in a child than it was in the parent.
int fork_count();

// As UTF-8, whatever the system's code page.
inline std::string text_of(const std::filesystem::path& path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}

}  // namespace halofuse
