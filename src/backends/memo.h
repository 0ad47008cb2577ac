// What the back ends work out once, and keep for the life of the process.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "backends/kernel_spec.h"
#include "backends/process.h"

namespace halofuse {

template <class Key, class Value, class Hash = std::hash<Key>>
class Memo {
 public:
  // Calls `make` unless that has succeeded before for this key. Only threads that want the same
  // value wait for it.
  template <class Make>
  const Value& get(const Key& key, const Make& make) {
    Entry& entry = entry_for(key);
    const std::lock_guard lock(entry.mutex);
    if (!entry.value) entry.value.emplace(make());
    return *entry.value;
  }

 private:
  struct Entry {
    std::mutex mutex;
    std::optional<Value> value;
  };

  Entry& entry_for(const Key& key) {
    const std::lock_guard lock(mutex_);
    return entries_[key];
  }

  std::mutex mutex_;
  std::unordered_map<Key, Entry, Hash> entries_;
};

struct HashOfKernel {
  std::size_t operator()(const KernelSpec& kernel) const { return kernel.hash(); }
};

template <class Value>
using KernelMemo = Memo<KernelSpec, Value, HashOfKernel>;

// The process's one T. It is never destroyed, since a thread may still launch while others exit.
//
// A forked child gets a new one, because the locks in its parent's may be held by threads that it
// does not have. For that reason too none is held here, and so threads may race to construct it.
template <class T>
T& process_wide() {
  struct Slot {
    int forks = fork_count();
    T value;
  };
  static std::atomic<Slot*> current;
  Slot* slot = current.load();
  if (slot != nullptr && slot->forks == fork_count()) return slot->value;
  auto made = std::make_unique<Slot>();
  return current.compare_exchange_strong(slot, made.get()) ? made.release()->value : slot->value;
}

}  // namespace halofuse
