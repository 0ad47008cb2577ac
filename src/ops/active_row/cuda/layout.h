// The tuned product's tile, and how its operands lie in shared memory.
#pragma once

#include "ops/active_row/problem.h"
#include "portable/traits.h"

namespace halofuse::active_row {

constexpr int kTunedTile = 128;
constexpr int kWarpRows = 64;
constexpr int kWarpColumns = 32;
constexpr int kStages = 3;

struct TunedParameters {
  Problem problem;
  int input_chunks;  // The weight's follow them.
};

// A block of a matrix. One vector of padding puts the same column of any 8 successive rows in
// different banks.
template <class Stored, int Rows, int Columns>
struct Panel {
  static constexpr int kVector = 16 / sizeof(Stored);

  alignas(16) Stored at[Rows][Columns + kVector];
};

// One step along the depth. Each operand is held as it lies in global memory, so its depth may run
// down its panel or across it.
template <class Stored, bool LeftDepthDown, bool RightDepthDown>
struct Stage {
  static constexpr int kDepth = 64 / sizeof(Stored);
  static constexpr bool kLeftDepthDown = LeftDepthDown;
  static constexpr bool kRightDepthDown = RightDepthDown;

  template <bool DepthDown>
  using Operand =
      Conditional<DepthDown, Panel<Stored, kDepth, kTunedTile>, Panel<Stored, kTunedTile, kDepth>>;

  Operand<LeftDepthDown> left;
  Operand<RightDepthDown> right;
};

// The sums of the four warps that share their rows, on their way out.
struct HalfTile {
  alignas(16) float at[kWarpRows][kTunedTile + 8];
};

template <class Stage>
union Ring {
  Stage stages[kStages];
  HalfTile half;
};

// The largest ring has its depth across one panel, and down the other.
constexpr int kTunedSharedBytes = sizeof(Ring<Stage<uint16_t, false, true>>);

}  // namespace halofuse::active_row
