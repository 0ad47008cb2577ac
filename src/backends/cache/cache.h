// Compiled kernels, kept on disk for later processes.
//
// An entry is one file: its whole key, its code, and a checksum of both. It appears by being
// renamed, so nobody reads half of one, and one that is damaged all the same is compiled again.
// Whatever else goes wrong with the disk costs only time.
#pragma once

#include <functional>
#include <string>

namespace halofuse::cache {

// What `compile` returned for this key, in this process or another. Of several that ask at once,
// one compiles and the others wait for it.
std::string get(const std::string& key, const std::function<std::string()>& compile);

}  // namespace halofuse::cache
