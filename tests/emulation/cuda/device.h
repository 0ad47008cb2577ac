// As much of CUDA C++ as our kernels use, so that they compile as C++ and run on the CPU.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../fibers.h"

// NOLINTBEGIN: the names are CUDA's.
#define __global__
#define __device__
#define __host__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};
struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};
struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

struct Geometry {
  dim3 block_index, block_size, grid_size;
};
Geometry& emulated_geometry();
#define blockIdx emulated_geometry().block_index
#define blockDim emulated_geometry().block_size
#define gridDim emulated_geometry().grid_size
#define threadIdx dim3(emulation::current_thread(), 0, 0)

// Starts as NaN in every block, and has the size that the launch asked for: beyond it is a fault.
void* emulated_shared_memory();
// Likewise, for a kernel that declares its own.
void* emulated_shared_memory(std::size_t bytes);
std::uint32_t emulated_shuffle(std::uint32_t bits, int lane);
bool __any_sync(unsigned, bool condition);

// ldmatrix, of `count` matrices; and mma of shape m16n8k16, on a lane's four words of A and two of
// B.
void emulated_ldmatrix(const std::uint16_t* row, int count, bool transposed, std::uint32_t* to);
void emulated_mma(float* sums, const std::uint32_t (&operands)[6], bool is_bfloat16);

inline void __syncthreads() { emulation::block_barrier(); }
inline void __syncwarp() { emulation::warp_barrier(); }

template <class T>
T __shfl_sync(unsigned, T value, int lane) {
  static_assert(sizeof(T) == 4);
  return __builtin_bit_cast(T, emulated_shuffle(__builtin_bit_cast(std::uint32_t, value), lane));
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance) {
  return __shfl_sync(mask, value, emulation::current_thread() ^ distance);
}

inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return static_cast<unsigned>((std::uint64_t{high} << 32 | low) >> shift % 32);
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
  const std::uint64_t bytes = std::uint64_t{high} << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> 8 * (selectors >> 4 * i & 7) & 0xff) << 8 * i;
  return result;
}

template <class T>
T __ldca(const T* address) {
  return *address;
}
template <class T>
T __ldg(const T* address) {
  return *address;
}

template <class T>
void __stcg(T* address, T value) {
  *address = value;
}
// NOLINTEND

extern "C" [[gnu::const]] int emulated_fact(int index);

// One thread of a kernel, from the addresses of its arguments.
#define EMULATED_ENTRY(name)                                                    \
  extern "C" void emulated_entry(void* addresses) {                             \
    void** const arguments = static_cast<void**>(addresses);                    \
    name(*static_cast<halofuse::configured::Kernel::Parameters*>(arguments[0]), \
         *static_cast<halofuse::Buffers*>(arguments[1]));                       \
  }
