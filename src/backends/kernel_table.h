// What a back end has made of each kernel, kept for the life of the process.
#pragma once

#include <mutex>
#include <optional>
#include <unordered_map>
#include <utility>

#include "backends/kernel_spec.h"

namespace halofuse {

template <class Made>
class KernelTable {
 public:
  // Calls `make` unless that has succeeded before for this kernel and variant, such as a device.
  // Only threads that want the same one wait for it.
  template <class Make>
  const Made& get(const KernelSpec& kernel, int64_t variant, const Make& make) {
    Entry& entry = entry_for(kernel, variant);
    const std::lock_guard lock(entry.mutex);
    if (!entry.made) entry.made = make();
    return *entry.made;
  }

 private:
  struct Entry {
    std::mutex mutex;
    std::optional<Made> made;
  };

  struct Hash {
    std::size_t operator()(const KernelSpec& kernel) const { return kernel.hash(); }
  };

  Entry& entry_for(const KernelSpec& kernel, int64_t variant) {
    const std::lock_guard lock(mutex_);
    return entries_[kernel][variant];
  }

  std::mutex mutex_;
  std::unordered_map<KernelSpec, std::unordered_map<int64_t, Entry>, Hash> entries_;
};

}  // namespace halofuse
