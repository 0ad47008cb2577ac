#include "backends/cache/cache.h"

#include <algorithm>
#include <fstream>
#include <random>
#include <sstream>
#include <vector>

#include "backends/cache/files.h"
#include "backends/process.h"
#include "halofuse/backends.h"
#include "halofuse/error.h"

namespace halofuse {
namespace cache {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t kUsualMegabytes = 512;
constexpr std::size_t kDigits = 16;
constexpr std::string_view kSuffix = ".kernel";

std::string hexadecimal(std::uint64_t number) {
  std::string digits(kDigits, '0');
  for (std::size_t at = kDigits; at-- > 0; number /= 16)
    digits[at] = "0123456789abcdef"[number % 16];
  return digits;
}

std::string hash_of(std::string_view bytes) {
  return hexadecimal(std::hash<std::string_view>{}(bytes));
}

// Where the cache is, and whether there is to be one.
CacheStatus settings() {
  CacheStatus status;
  status.most_bytes = number_setting("HALOFUSE_CACHE_MB").value_or(kUsualMegabytes) << 20U;
  // A folder of its own is private even within one that is not.
  if (const auto chosen = path_setting("HALOFUSE_CACHE_DIR")) {
    status.folder = *chosen / "kernels";
  } else if (const auto usual = user_cache_folder()) {
    status.folder = *usual / "halofuse" / "kernels";
  }
  if (status.most_bytes == 0) {
    status.obstacle = "HALOFUSE_CACHE_MB is 0";
  } else if (status.folder.empty()) {
    status.obstacle = "there is no home folder: set HALOFUSE_CACHE_DIR";
  }
  return status;
}

struct File {
  fs::file_time_type last_use;
  std::int64_t bytes;
  fs::path path;
};

// Entries, and what a process that was killed has left of one; but nothing that is not ours.
std::vector<File> files_in(const fs::path& folder) {
  std::vector<File> files;
  std::error_code error;
  for (fs::directory_iterator at(folder, error), end; !error && at != end; at.increment(error)) {
    const std::string name = text_of(at->path().filename());
    if (name.find_first_not_of("0123456789abcdef") != kDigits || name.find(kSuffix) != kDigits)
      continue;
    std::error_code gone;
    const auto last_use = at->last_write_time(gone);
    const auto bytes = static_cast<std::int64_t>(at->file_size(gone));
    if (!gone) files.push_back({last_use, bytes, at->path()});
  }
  return files;
}

void keep_within(std::int64_t most_bytes, const fs::path& folder) {
  std::vector<File> files = files_in(folder);
  std::ranges::sort(files, std::greater(), &File::last_use);
  std::int64_t bytes = 0;
  std::error_code ignored;
  for (const File& file : files) {
    bytes += file.bytes;
    if (bytes > most_bytes) fs::remove(file.path, ignored);
  }
}

// The length keeps one key from passing for another that it starts with.
std::string heading_of(const std::string& key) { return hexadecimal(key.size()) + '\n' + key; }

std::optional<std::string> read(const fs::path& entry, const std::string& heading) {
  std::ostringstream stream;
  stream << std::ifstream(entry, std::ios::binary).rdbuf();
  std::string bytes = stream.str();
  if (bytes.size() < heading.size() + kDigits || !bytes.starts_with(heading)) return std::nullopt;
  const std::string checksum = bytes.substr(bytes.size() - kDigits);
  bytes.resize(bytes.size() - kDigits);
  if (checksum != hash_of(bytes)) return std::nullopt;
  std::error_code ignored;
  fs::last_write_time(entry, fs::file_time_type::clock::now(), ignored);
  return bytes.substr(heading.size());
}

void write(const fs::path& entry, const std::string& bytes) {
  const fs::path draft = fs::path(entry).concat(".").concat(hexadecimal(std::random_device()()));
  std::ofstream stream(draft, std::ios::binary);
  stream << bytes << hash_of(bytes);
  stream.close();
  std::error_code ignored;
  if (stream) fs::rename(draft, entry, ignored);
  fs::remove(draft, ignored);
}

}  // namespace

std::string get(const std::string& key, const std::function<std::string()>& compile) {
  const CacheStatus cache = settings();
  if (!cache.obstacle.empty()) return compile();
  make_private_folder(cache.folder);
  if (is_exposed(cache.folder)) return compile();
  const std::string heading = heading_of(key);
  const fs::path entry = cache.folder / (hash_of(key) += kSuffix);
  if (auto code = read(entry, heading)) return *code;

  const Turn turn(fs::path(entry) += ".lock");
  if (auto code = read(entry, heading)) return *code;
  std::string code = compile();
  write(entry, heading + code);
  keep_within(cache.most_bytes, cache.folder);
  return code;
}

}  // namespace cache

CacheStatus cache_status() {
  CacheStatus status;
  try {
    status = cache::settings();
  } catch (const BackendError& error) {
    status.obstacle = error.what();
  }
  if (!status.obstacle.empty()) return status;
  for (const cache::File& file : cache::files_in(status.folder)) {
    status.kernels += file.path.extension() == cache::kSuffix ? 1 : 0;
    status.bytes += file.bytes;
  }
  // Until the first kernel is compiled the folder is not there, and it is enough that it can be
  // made.
  std::filesystem::path nearest = std::filesystem::absolute(status.folder);
  std::error_code ignored;
  while (!std::filesystem::exists(nearest, ignored) && nearest.has_relative_path())
    nearest = nearest.parent_path();
  if (cache::is_exposed(status.folder)) {
    status.obstacle = "other users could change the folder: remove it, or set HALOFUSE_CACHE_DIR";
  } else if (!std::filesystem::is_directory(nearest, ignored) || !cache::is_writable(nearest)) {
    status.obstacle = "the folder cannot be written: set HALOFUSE_CACHE_DIR";
  }
  return status;
}

}  // namespace halofuse
