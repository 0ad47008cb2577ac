// Runs Metal shaders on the CPU.
#pragma once

#include <cstdint>

extern "C" {

// Dispatches `groups` threadgroups of a shader, which is compiled the first time that it comes.
// `arguments` are the addresses of its `count` buffers, the parameters first. Returns what went
// wrong, or null.
const char* emulated_dispatch(const char* source, const char* kernel, const void* const* arguments,
                              int count, int group_size, std::uint32_t groups);
}
