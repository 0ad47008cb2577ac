// What the volume schedule's GPU kernels are compiled for, and what a launch tells them.
#pragma once

#include "ops/similarity/serves.h"
#include "ops/similarity/volume/axis.h"

namespace halofuse {
namespace similarity {
namespace volume {

// An odd number of cells spreads the lines over the banks.
HF_FUNCTION constexpr int pitch_of(int columns) { return columns | 1; }

// How many outputs whole runs make of so many inputs.
HF_FUNCTION constexpr int outputs_of(int inputs, int radius, int length) {
  return (inputs - 2 * radius) / length * length;
}

// A position is four numbers and then this many, each lot of which moves in one instruction.
HF_FUNCTION constexpr int later_moments(bool correlates, bool searches) {
  return correlates || searches ? 4 : 2;
}
HF_CONSTEXPR int kLaterSlopes = 1;

// Between its passes a volume's anchored slopes lie in the slot kFieldsOut, as (plane, row, block
// of columns, slice) of these. A line of slices then needs only one address.
HF_CONSTEXPR int kKeptColumns = 32;
HF_CONSTEXPR int kKeptInBlock = kKeptColumns * (4 + kLaterSlopes);

// A bundle is one plane, or the channels that take turns. Its tiles' batches of rows are laid end
// to end, and each of its groups has an even share of them.
template <class Real>
struct Pass {
  Problem<Real> problem;
  int64_t first_bundle;
  int64_t kept_in_row;
  int64_t first_mean;  // these two are a Recount's, whose means are in the slot kFieldsIn
  Real limit;
  int32_t records;        // whether this walk writes what needs no adjoint
  int32_t is_deep_first;  // whether a tile is followed by the one behind it, or the one beside it
  int32_t tiles_in_line;  // in that direction
  int32_t batches;        // of a tile; the last few may be beyond the image
  EvenSplit shares;
};

// The part of a share that lies in one tile, by the first slice and column that it owns.
struct Piece {
  int slice;
  int column;
  Span rows;

  HF_FUNCTION int bottom() const { return rows.first + rows.count; }
};

// Takes the next piece from a share, if any is left. Tiles own so many slices and columns.
template <int Slices, int Columns, int Batch, class Real>
HF_FUNCTION bool take_piece(HF_CONSTANT Pass<Real>& pass, HF_THREAD Span& share,
                            HF_THREAD Piece& piece) {
  while (share.count > 0) {
    const uint32_t index = uint32_t(share.first) / uint32_t(pass.batches);
    const int batch = share.first - int(index) * pass.batches;
    const int count = min(share.count, pass.batches - batch);
    const int line = int(index / uint32_t(pass.tiles_in_line));
    const int in_line = int(index) - line * pass.tiles_in_line;
    share = Span{share.first + count, share.count - count};
    piece = Piece{(pass.is_deep_first != 0 ? in_line : line) * Slices,
                  (pass.is_deep_first != 0 ? line : in_line) * Columns,
                  {batch * Batch, min(count * Batch, pass.problem.extents.rows - batch * Batch)}};
    if (piece.rows.count > 0) return true;
  }
  return false;
}

// Of the CUDA kernel in relay.cuh.
HF_CONSTEXPR int kRelayThreads = 2 * kGroupSize;
HF_CONSTEXPR int kMostRelayedTasks = kGroupSize - 2 * kWarpSize;

// A tile has a thread for each of its slices and columns, which takes a batch of rows at a time.
// The other filters make `Length` outputs along a row, and all the slices of a column, in a thread.
// `Known` has the facts of Serves, the `image` whose gradient the walk gives, and whether a
// correlation is `squared` and `floored`.
template <class Number, class Known, bool Correlates, bool HasGradient, bool HasPixelTerm,
          bool Extras, bool Maps, bool Composites, class DeepAxis, class DownAxis, class AlongAxis,
          int Slices, int Columns, int Batch, int Length>
struct Shape {
  using Real = Number;
  using Facts = Known;
  using Calls = Serves<DeepAxis::kSearches, Extras, Maps, 3, Known, Composites>;
  using Deep = DeepAxis;
  using Down = DownAxis;
  using Along = AlongAxis;

  enum : int32_t {
    kCorrelates = Correlates,
    kHasGradient = HasGradient,
    kHasPixelTerm = HasPixelTerm,
    kSearches = Deep::kSearches,
    kLaterMoments = later_moments(Correlates, kSearches),
    kSlices = Slices,
    kColumns = Columns,
    kBatch = Batch,
    kLength = Length,
    kHeldRows = 2 * Down::kRadius,
    kWarmUpRows = ceil_div<int>(kHeldRows, Batch) * Batch,
  };
  static_assert(Slices * Columns <= kGroupSize && Columns % Length == 0, "a tile's threads");
};

}  // namespace volume
}  // namespace similarity
}  // namespace halofuse
