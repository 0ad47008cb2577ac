#include "backends/sources.h"

#include <algorithm>
#include <set>
#include <sstream>

#include "halofuse/error.h"

namespace halofuse {
namespace {

struct Source {
  std::string_view path;
  std::string_view text;
};

// Defines kSources: see cmake/EmbedSources.cmake.
#include "sources.inc"

// NOLINTNEXTLINE(misc-no-recursion): as deep as the includes are
void join(std::string_view path, std::set<std::string_view>& seen, std::string& joined) {
  constexpr std::string_view kInclude = "#include \"";
  const Source* source = std::ranges::find(kSources, path, &Source::path);
  if (source == std::end(kSources))
    throw BackendError("halofuse: a kernel includes " + std::string(path) +
                       ", which is the host's");
  if (!seen.insert(source->path).second) return;
  std::string own = "#line 1 \"" + std::string(path) + "\"\n";
  std::istringstream lines{std::string(source->text)};
  for (std::string line; std::getline(lines, line); own += '\n') {
    if (line.starts_with(kInclude)) {
      join(line.substr(kInclude.size(), line.rfind('"') - kInclude.size()), seen, joined);
    } else if (!line.starts_with("#pragma once")) {
      own += line;
    }
  }
  joined += own;
}

}  // namespace

std::string joined_sources(std::initializer_list<std::string_view> headers) {
  std::set<std::string_view> seen;
  std::string joined;
  for (const std::string_view header : headers) join(header, seen, joined);
  return joined;
}

}  // namespace halofuse
