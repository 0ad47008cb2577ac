// What device.h declares, and the blocks that it runs in.
#include "warps.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <stdexcept>

#include "device.h"

namespace {

constexpr int kWarpSize = 32;
float4* shared_memory;
Geometry geometry;

int lane_id() { return emulation::current_thread() % kWarpSize; }

// Returns what each lane of the warp has given, which lasts until the warp's next exchange. A lane
// may get there while others still read, so two tables take turns. One warp runs at a time.
template <class T>
const std::array<T, kWarpSize>& exchange(const T& mine) {
  static std::array<std::array<T, kWarpSize>, 2> tables;
  static unsigned arrivals = 0;
  auto& table = tables[arrivals++ / kWarpSize % 2];
  table[lane_id()] = mine;
  emulation::warp_barrier();
  return table;
}

std::size_t packs_in(std::size_t bytes) { return (bytes + sizeof(float4) - 1) / sizeof(float4); }

// The end of a stretch of memory that is larger than any block's, before pages that fault.
float4* guarded_end() {
  constexpr std::size_t kBytes = std::size_t{256} * 1024;
  static char* const end = [] {
    void* memory = mmap(nullptr, 2 * kBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mprotect(memory, kBytes, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();
    return static_cast<char*>(memory) + kBytes;
  }();
  return reinterpret_cast<float4*>(end);
}

}  // namespace

namespace halofuse {
void group_barrier() { emulation::block_barrier(); }
}  // namespace halofuse

Geometry& emulated_geometry() { return geometry; }
void* emulated_shared_memory() { return shared_memory; }
void* emulated_shared_memory(std::size_t bytes) { return guarded_end() - packs_in(bytes); }

std::uint32_t emulated_shuffle(std::uint32_t bits, int lane) {
  return exchange(bits)[lane % kWarpSize];
}

bool __any_sync(unsigned, bool condition) {  // NOLINT: the name is CUDA's.
  return std::ranges::count(exchange(condition), true) > 0;
}

void emulated_ldmatrix(const std::uint16_t* row, int count, bool transposed, std::uint32_t* to) {
  if (reinterpret_cast<std::uintptr_t>(row) % 16 != 0) std::abort();
  const auto& rows = exchange(row);
  const int group = lane_id() / 4;
  const int pair = lane_id() % 4 * 2;
  for (int matrix = 0; matrix < count; ++matrix) {
    const auto element = [&](int index) -> std::uint32_t {
      return transposed ? rows[8 * matrix + index][group] : rows[8 * matrix + group][index];
    };
    to[matrix] = element(pair) | element(pair + 1) << 16;
  }
}

void emulated_mma(float* sums, const std::uint32_t (&operands)[6], bool is_bfloat16) {
  std::array<std::array<float, 2>, 6> mine{};
  for (int i = 0; i < 12; ++i) {
    const auto bits = static_cast<std::uint16_t>(operands[i / 2] >> i % 2 * 16);
    mine[i / 2][i % 2] = is_bfloat16 ? std::bit_cast<float>(std::uint32_t{bits} << 16)
                                     : static_cast<float>(std::bit_cast<_Float16>(bits));
  }
  const auto& lanes = exchange(mine);
  for (int i = 0; i < 4; ++i) {
    const int row = lane_id() / 4;
    const int column = lane_id() % 4 * 2 + i % 2;
    double sum = sums[i];
    for (int k = 0; k < 16; ++k) {
      sum += double{lanes[4 * row + k % 8 / 2][k / 8 * 2 + i / 2][k % 2]} *
             lanes[4 * column + k % 8 / 2][4 + k / 8][k % 2];
    }
    sums[i] = static_cast<float>(sum);
  }
}

bool emulation::run_grid(unsigned blocks, unsigned threads, std::size_t shared_bytes,
                         void (*thread)(void*), void* arguments) {
  constexpr std::size_t kMostStaticBytes = std::size_t{48} * 1024;
  gridDim = blocks;
  blockDim = threads;
  shared_memory = guarded_end() - packs_in(shared_bytes);
  float4* const first = guarded_end() - packs_in(std::max(shared_bytes, kMostStaticBytes));
  try {
    for (blockIdx = dim3(0, 0, 0); blockIdx.x < blocks; ++blockIdx.x) {
      std::fill(first, guarded_end(), float4{NAN, NAN, NAN, NAN});
      run_block(static_cast<int>(threads), thread, arguments);
    }
  } catch (const std::runtime_error&) {
    return false;
  }
  return true;
}
