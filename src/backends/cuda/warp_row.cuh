// A lane's share of a row that its warp moves between device memory and registers: N elements,
// `stride` apart, of which those with a set bit in `live` exist.
//
// Loading is split from decoding so that a row can be in flight while other work goes on. Dense
// float32 rows, whose stride is the constant `Dense`, take a path with no address arithmetic; the
// branches that choose are the same for the whole block.
#pragma once

#include <cuda_runtime.h>

#include "portable/element.h"

namespace halofuse::cuda {

struct LaneRow {
  uint8_t* buffer;
  Element type;
  int64_t first;  // in elements, like the stride
  int stride;
  uint32_t live;
};

template <class Stored, int N>
__device__ __forceinline__ void fetch_as(const LaneRow& row, int stride, uint32_t (&bits)[N]) {
  const Stored* line = reinterpret_cast<const Stored*>(row.buffer) + row.first;
  HF_UNROLL
  for (int i = 0; i < N; ++i) {
    bits[i] = (row.live >> i & 1U) != 0 ? __ldg(line + int64_t{i} * stride) : 0;
  }
}

// Elements that do not exist read as zero. The type is any but float64.
template <int Dense, int N>
__device__ __forceinline__ void fetch(const LaneRow& row, uint32_t (&bits)[N]) {
  if (row.type == kFloat32 && row.stride == Dense) {
    fetch_as<uint32_t>(row, Dense, bits);
  } else if (row.type == kFloat32) {
    fetch_as<uint32_t>(row, row.stride, bits);
  } else if (row.type == kUint8 || row.type == kBool) {
    fetch_as<uint8_t>(row, row.stride, bits);
  } else {
    fetch_as<uint16_t>(row, row.stride, bits);
  }
}

template <class Format, int N>
__device__ __forceinline__ void decode_as(const uint32_t (&bits)[N], float (&values)[N]) {
  HF_UNROLL
  for (int i = 0; i < N; ++i) values[i] = Format::template decode<float>(bits[i]);
}

template <int N>
__device__ __forceinline__ void decode(Element type, const uint32_t (&bits)[N],
                                       float (&values)[N]) {
  if (type == kFloat32) {
    HF_UNROLL
    for (int i = 0; i < N; ++i) values[i] = bits_as<float>(bits[i]);
  } else if (type == kFloat16) {
    decode_as<Float16>(bits, values);
  } else if (type == kBFloat16) {
    decode_as<BFloat16>(bits, values);
  } else {
    decode_as<Plain<uint32_t>>(bits, values);
  }
}

// Stores bypass L1, which is holding inputs that will be read again.
template <class Format, int N>
__device__ __forceinline__ void put_as(const LaneRow& row, int stride, const float (&values)[N]) {
  auto* line = reinterpret_cast<typename Format::Stored*>(row.buffer) + row.first;
  HF_UNROLL
  for (int i = 0; i < N; ++i) {
    if ((row.live >> i & 1U) != 0) __stcg(line + int64_t{i} * stride, Format::encode(values[i]));
  }
}

template <int Dense, int N>
__device__ __forceinline__ void put(const LaneRow& row, const float (&values)[N]) {
  if (row.type == kFloat32 && row.stride == Dense) {
    put_as<Plain<float>>(row, Dense, values);
  } else if (row.type == kFloat32) {
    put_as<Plain<float>>(row, row.stride, values);
  } else if (row.type == kFloat16) {
    put_as<Float16>(row, row.stride, values);
  } else {
    put_as<BFloat16>(row, row.stride, values);
  }
}

// Starts one element on its way into L2.
__device__ __forceinline__ void prefetch(const uint8_t* buffer, Element type, int64_t offset) {
  const int size = type == kFloat32 ? 4 : (type == kUint8 || type == kBool ? 1 : 2);
  [[maybe_unused]] const uint8_t* address = buffer + offset * size;
#if defined(__CUDA_ARCH__)
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

}  // namespace halofuse::cuda
