#include "backends/cache/cache.h"

#include <sys/resource.h>

#include <csignal>
#include <fstream>
#include <iterator>
#include <vector>

#include "halofuse/backends.h"
#include "halofuse/error.h"
#include "machine.h"

namespace halofuse::test {
namespace {

class Cache : public Machine {
 protected:
  const fs::path folder = scratch / "kernels";

  std::vector<fs::path> files() const { return {fs::directory_iterator(folder), {}}; }
};

// Whether the cache had it. Either way the code must be right.
bool is_hit(const std::string& key, std::size_t bytes = 5000) {
  const std::string code = key + std::string(bytes, '\0') + "\r\n\xff";
  bool was_compiled = false;
  const auto compile = [&] {
    was_compiled = true;
    return std::string(code);
  };
  EXPECT_TRUE(cache::get(key, compile) == code);
  return !was_compiled;
}

std::string bytes_of(const fs::path& file) {
  std::ifstream stream(file, std::ios::binary);
  return {std::istreambuf_iterator<char>(stream), {}};
}

TEST_F(Cache, ALaterProcessFindsWhatAnEarlierOneCompiled) {
  process([] { EXPECT_FALSE(is_hit("one")); });
  process([] {
    EXPECT_TRUE(is_hit("one"));
    EXPECT_FALSE(is_hit("another"));
    EXPECT_EQ(cache_status().kernels, 2);
    EXPECT_EQ(cache_status().obstacle, "");
  });
  EXPECT_EQ(files().size(), 2U);
}

TEST_F(Cache, OfEightRanksOneCompiles) {
  const auto rank = [&] {
    const auto compile = [&] {
      std::ofstream(scratch / "compiled", std::ios::app) << 'x';
      while (bytes_of(scratch / "started").size() < 8) std::this_thread::yield();
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      return std::string("code");
    };
    std::ofstream(scratch / "started", std::ios::app) << 'x';
    EXPECT_EQ(cache::get("key", compile), "code");
  };
  {
    const Child ranks[] = {process(rank), process(rank), process(rank), process(rank),
                           process(rank), process(rank), process(rank), process(rank)};
  }
  EXPECT_EQ(bytes_of(scratch / "compiled"), "x");
  EXPECT_EQ(files().size(), 1U);
}

TEST_F(Cache, AProcessThatEndsOrFailsWhileItCompilesHoldsNobodyUp) {
  process([] { cache::get("key", []() -> std::string { _exit(0); }); });
  process([] {
    alarm(30);  // before any patience would run out
    EXPECT_THROW(cache::get("key", []() -> std::string { throw BackendError("no"); }),
                 BackendError);
    EXPECT_FALSE(is_hit("key"));
    EXPECT_TRUE(is_hit("key"));
  });
}

TEST_F(Cache, ADamagedOrTruncatedEntryIsReplaced) {
  process([&] {
    is_hit("key");
    const fs::path entry = files().at(0);
    const std::string sound = bytes_of(entry);
    std::vector<std::string> damaged = {sound + "x"};
    for (const std::size_t at :
         {0UL, 18UL, sound.size() / 2, sound.size() - 17, sound.size() - 1}) {
      damaged.push_back(sound.substr(0, at));
      damaged.emplace_back(sound)[at] ^= 1;
    }
    for (const std::string& bytes : damaged) {
      std::ofstream(entry, std::ios::binary) << bytes;
      EXPECT_FALSE(is_hit("key"));
      EXPECT_TRUE(is_hit("key"));
    }
  });
}

TEST_F(Cache, AnotherKeysEntryIsNotTakenForItsOwn) {
  process([&] {
    is_hit("key");
    const fs::path entry = files().at(0);
    fs::remove(entry);
    is_hit("keykey");
    fs::rename(files().at(0), entry);
    EXPECT_FALSE(is_hit("key"));
  });
}

TEST_F(Cache, AFullDiskLeavesNothingBehind) {
  process([] {
    static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
    const rlimit limit = {1000, 1000};
    setrlimit(RLIMIT_FSIZE, &limit);
    EXPECT_FALSE(is_hit("key"));
    EXPECT_FALSE(is_hit("key"));
  });
  EXPECT_EQ(files().size(), 0U);
}

TEST_F(Cache, AReadOnlyOneIsStillRead) {
  process([] { is_hit("kept"); });
  constexpr auto kReadOnly = static_cast<fs::perms>(0555);
  for (const fs::path& path : {scratch, folder, files().at(0)}) fs::permissions(path, kReadOnly);
  process([&] {
    fs::current_path(scratch);  // The folders above it may be closed to other users.
    set("HALOFUSE_CACHE_DIR", ".");
    constexpr uid_t kNobody = 65534;  // Root may write anywhere.
    ASSERT_TRUE(geteuid() != 0 || setuid(kNobody) == 0);
    EXPECT_TRUE(is_hit("kept"));
    EXPECT_FALSE(is_hit("new"));
    EXPECT_FALSE(is_hit("new"));
    unsetenv("HALOFUSE_CACHE_DIR");
    unsetenv("XDG_CACHE_HOME");
    set("HOME", ".");
    EXPECT_FALSE(is_hit("new"));
    EXPECT_TRUE(has(cache_status().obstacle, "cannot be written: set HALOFUSE_CACHE_DIR"));
  });
  for (const fs::path& path : {scratch, folder}) fs::permissions(path, fs::perms::owner_all);
}

TEST_F(Cache, ItIsInTheUsersCacheFolderUnlessThereIsNone) {
  process([&] {
    unsetenv("HALOFUSE_CACHE_DIR");
    set("HOME", scratch);
    set("XDG_CACHE_HOME", scratch / "chosen");
    EXPECT_EQ(cache_status().folder, scratch / "chosen/halofuse/kernels");
    unsetenv("XDG_CACHE_HOME");
    is_hit("key");
    EXPECT_FALSE(fs::is_empty(scratch / ".cache/halofuse/kernels"));
    unsetenv("HOME");
    EXPECT_FALSE(is_hit("key"));
    EXPECT_TRUE(has(cache_status().obstacle, "no home folder"));
  });
}

TEST_F(Cache, ItIsPrivateAndNotTrustedOtherwise) {
  process([&] {
    is_hit("key");
    EXPECT_EQ(fs::status(folder).permissions(), fs::perms::owner_all);
    fs::permissions(folder, fs::perms::others_write, fs::perm_options::add);
    EXPECT_FALSE(is_hit("key"));
    EXPECT_TRUE(has(cache_status().obstacle, "other users could change"));
  });
}

TEST_F(Cache, WhatWasUsedLongestAgoMakesRoomAndNothingElseIsRemoved) {
  process([&] {
    set("HALOFUSE_CACHE_MB", "1");
    constexpr std::size_t kBytes = 400'000;
    is_hit("old but in use", kBytes);
    std::ofstream(folder / "notes.kernel") << std::string(2'000'000, 'x');
    is_hit("unused", kBytes);
    for (const fs::path& file : files())
      fs::last_write_time(file, fs::last_write_time(file) - std::chrono::hours(1));
    EXPECT_TRUE(is_hit("old but in use", kBytes));
    is_hit("new", kBytes);
    EXPECT_LE(cache_status().bytes, 1 << 20);
    EXPECT_TRUE(is_hit("old but in use", kBytes));
    EXPECT_TRUE(is_hit("new", kBytes));
    EXPECT_FALSE(is_hit("unused", kBytes));
    EXPECT_TRUE(fs::exists(folder / "notes.kernel"));
  });
}

TEST_F(Cache, ItsSizeMayBeZeroButNotNonsense) {
  process([&] {
    set("HALOFUSE_CACHE_MB", "0");
    is_hit("key");
    EXPECT_FALSE(fs::exists(folder));
    for (const char* size : {"1G", "-1", "99999999999"}) {
      set("HALOFUSE_CACHE_MB", size);
      EXPECT_THROW(is_hit("key"), BackendError);
      EXPECT_TRUE(has(cache_status().obstacle, "HALOFUSE_CACHE_MB must be a whole number"));
    }
  });
}

}  // namespace
}  // namespace halofuse::test
