// What the host and the tuned kernel must agree on: a strip's geometry, its shared memory and its
// parameters. strip.cuh describes the schedule.
#pragma once

#include "backends/cuda/countdown.h"
#include "ops/similarity/gpu/strip_tools.h"
#include "ops/similarity/guard.h"
#include "ops/similarity/unit_taps.h"
#include "portable/divisor.h"

namespace halofuse::similarity {

constexpr int kStripColumns = 256;
constexpr int kColumnWarps = kStripColumns / kWarpSize;

// A block has a thread for each column, and groups of row warps: two, unless the device lacks the
// shared memory. A row group has a warp for each row of a batch, and two batches under way.
constexpr int kBatchRows = 4;
constexpr int kRowGroupThreads = kBatchRows * kWarpSize;
constexpr int kMostRowGroups = 2;
constexpr int kMostWarps = (kStripColumns + kMostRowGroups * kRowGroupThreads) / kWarpSize;

// After one for each row group.
enum Barrier : int32_t { kBlockBarrier = kMostRowGroups, kColumnsBarrier, kFirstTeamBarrier };

// Of a block, which has a bit for each.
constexpr int kMostPieces = 32;

// Of planes side by side. Each has a warp of column threads to add up its sums.
constexpr int kMostSegments = kColumnWarps;

// What a third tensor, which streams along with the images, does: it is a mask of some mode, or
// the pixel weights.
enum MaskRole : int32_t { kNoMask, kHides, kMultiplies, kWeighs, kMasksRender };

// The tensors that a strip streams through.
enum Stream : int32_t {
  kXStream,
  kYStream,
  kMaskStream,
  kAlphaStream,
  kTargetAlphaStream,
  kGradXStream,
  kGradYStream,
  kUpstreamStream,
  kStreams
};

// For each pixel a lane loads those before kGradXStream. Under a colour matrix, kXStream is the
// first channel of x, and the others follow.
constexpr int kLoads = kGradXStream + kMostMixed - 1;
constexpr int load_of_channel(int j) { return j == 0 ? kXStream : kGradXStream + j - 1; }
constexpr int channel_of(int load) { return load < kGradXStream ? 0 : load - kGradXStream + 1; }
constexpr Stream stream_of(int load) { return load < kGradXStream ? Stream(load) : kXStream; }

// A kernel knows how many elements apart the pixels of a row lie, if that is from 1 to 7. Each
// stream has so many bits for it.
constexpr int kSpacingBits = 3;

// How a call is cut up. Its strips are laid end to end, each padded to `strip_rows`, and every
// block takes the next `chunk_rows` rows of that line: one piece of each strip that they fall in.
struct StripGrid {
  int width;      // of an image; or of all the planes side by side, with their padding between them
  Divisor pitch;  // from one of those to the next
  int planes;     // how many they are
  int plane_stride;  // and how many elements apart in memory
  Divisor strips;    // across that width
  Divisor channel_groups;
  Divisor strip_rows;
  Divisor chunk_rows;
  int total_rows;
  int pieces;  // the most that a strip is cut into
  ByteStrides strides[kStreams];
  UnitTaps taps;
  cuda::Countdowns countdowns;  // of each result's partial sums; or else a later launch adds those
};

struct StripParameters {
  Problem<float> problem;
  StripGrid grid;
};

// Which partial sums a segment of a piece writes: its own, and zeros for any pieces and strips that
// its plane lacks.
struct SumPlace {
  unsigned plane;
  unsigned result;
  int first;  // of its plane's
  int count;
  float range;
};

struct alignas(16) ColumnSums {
  Pair<float> doubts;
  float dissimilarity;
};

// What a pixel needs to know of its plane, and what a window does.
struct alignas(16) PixelFacts {
  Shift<float> shift;
  float l1_weight;
  float range;
};

struct alignas(16) WindowFacts : PixelFacts {
  Stabilisers<float> stabilisers;
  float ssim_weight;
  float doubt_of_samples;
};

// All of a block's shared memory but its rows, which follow.
template <bool SideBySide>
struct StripNotes {
  static constexpr int kInputs = SideBySide ? kStripColumns + kWarpSize : kWarpSize;

  WindowFacts facts[kMostSegments];
  PixelFacts facts_of_inputs[SideBySide ? kInputs : 1];
  SumPlace sum_places[kMostSegments];
  Guard<float> guards[kMostSegments];
  ColumnSums column_sums[kStripColumns];
  RunningSum<float> l1_sums[kMostRowGroups * kBatchRows][kInputs];
  uint32_t doubted_pieces[kMostSegments];
  Pair<float> team_sums[kMostWarps];
};

// `channels` is 1 for planar images. For interleaved ones a strip holds several channels of fewer
// pixels, in the order of memory, so that its loads and stores still coalesce. With `side_by_side`
// the strips cut across all the planes, so that only the last is partly empty; the images and the
// gradient then have the same strides.
struct StripGeometry {
  int radius;
  int channels;
  int gradients;
  MaskRole mask;
  bool side_by_side;

  // A pixel's gradient needs the centres within the radius, and a centre the inputs within it.
  constexpr int centre_halo() const { return gradients == 0 ? 0 : radius; }
  constexpr int input_halo() const { return centre_halo() + radius; }
  constexpr int centres() const { return kStripColumns / channels; }
  constexpr int stride() const { return centres() - 2 * centre_halo(); }

  // At an edge of the image a strip needs no halo of centres, and can own pixels there instead: so
  // one planar strip takes a 256-pixel crop. Narrower strips would pay for it with longer runs.
  constexpr int inset() const { return channels == 1 ? 0 : centre_halo(); }
  constexpr int outputs() const { return centres() - 2 * inset(); }

  constexpr int64_t strips_across(int64_t width) const {
    return 1 + ceil_div<int64_t>(max<int64_t>(width - outputs(), 0), stride());
  }

  // A warp has this many lanes for each channel. To move a row to or from device memory, they take
  // neighbouring pixels and step along it; to filter it, each takes one run of pixels.
  constexpr int lanes() const { return kWarpSize / channels; }
  constexpr int run() const { return ceil_div(centres(), lanes()); }

  // Where a pixel's first channel is kept. Runs must start an odd number of pixels apart, or their
  // lanes would read the same banks. So runs of 8 get a gap between them, and runs of 9 need none.
  // slot(a + b) = slot(a) + slot(b) if a is a whole number of runs or of steps, so in unrolled
  // loops it is a lane's base plus a constant.
  constexpr int slot(int pixel) const { return (pixel + (run() == 8 ? pixel / 8 : 0)) * channels; }

  // A run's worth of cells comes before the first centre, to hold the padding of the slopes. Lanes
  // left over when the channels do not divide 32 filter one more run, of nothing in particular. A
  // branch around them would make the compiler hold a whole run's inputs at once.
  constexpr int pitch() const {
    return slot((1 + ceil_div(kWarpSize, channels)) * run() + inset() + radius);
  }

  // The floats of a row beside its cells: see StripShape::Row.
  constexpr int centre_masks() const { return mask == kHides || mask == kWeighs ? pitch() : 1; }
  constexpr int coverages() const { return mask == kHides ? pitch() : 1; }

  // Of StripShape::Shared, with the rows of so many row groups.
  constexpr int shared_bytes(int row_groups) const {
    const int cells = pitch() + (side_by_side ? 1 : 0) + ceil_div(centre_masks() + coverages(), 4);
    return int(side_by_side ? sizeof(StripNotes<true>) : sizeof(StripNotes<false>)) +
           2 * row_groups * kBatchRows * 16 * cells;
  }
};

}  // namespace halofuse::similarity
