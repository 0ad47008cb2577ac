// What the host and the tuned kernel agree on.
#pragma once

#include "ops/filter/problem.h"

namespace halofuse::filter {

constexpr int kLargestRadius = 7;
constexpr int kColumnsThreads = 256;
constexpr int kColumnsRows = 32;

// Tiles start on 64-byte boundaries, so that no sector is written by two blocks.
constexpr int owned_columns(int radius, int step) {
  return (kColumnsThreads - 2 * radius * step) / 16 * 16;
}

struct ColumnsLaunch {
  Problem problem;
  uint32_t element_bytes;  // of the input
  uint32_t row_bytes;
  uint32_t strips;
  uint32_t bands;
  uint32_t channel_groups;
  bool packed;  // whether the output is float32, in rows of whole and aligned 16-byte packs
  float down_taps[2 * kLargestRadius + 1];
  float along_taps[2 * kLargestRadius + 1];
};

struct ColumnsShared {
  alignas(16) float rows[kColumnsRows][kColumnsThreads];
  alignas(16) float staged[kColumnsThreads / kWarpSize][kColumnsThreads];
  alignas(16) uint32_t row_offsets[kColumnsRows + 2 * kLargestRadius];  // in bytes
};

}  // namespace halofuse::filter
