// The tuned CUDA kernel: value and gradient in one pass, writing nothing but the gradient.
//
// A block walks down a strip of 256 window centres in batches of four rows. Its warps have one of
// two jobs, of about equal length, and pass the batches between them through a ring of buffers.
//
//   Row warps, one to a row:  finish the gradient of the batch in a buffer, then put a new batch in
//                             its place and filter its moments along the rows.
//   Column threads, one to a column:  filter the moments down the column, evaluate each window, and
//                                     filter its slopes down the column.
//
// So the vertical filters have the registers of the column threads to themselves, the row warps
// have room to load a batch ahead, and the multiply-adds of one fill the other's waits for memory.
// Two groups of row warps take alternate batches, half a round apart, so they seldom wait at once.
//
// A strip pays for its top and bottom halos once however tall it is, and with the horizontal
// filters first and last, only the loads see the full 2 * radius of side halo. The kernel is bound
// by instruction issue: 140 of its 225 instructions an element are the filters'.
//
// Reflect padding costs nothing in the loops. With a symmetric window, the centres beyond an edge
// are mirror images of those inside, and filtering their slopes too is the fold that the adjoint
// needs. An edge is its own mirror image, so an edge centre counts twice and an edge pixel half.
//
// The column threads also keep the guard of guard.h, and strip_exact.cuh settles their doubts.
#pragma once

#include "ops/similarity/cuda/strip_columns.cuh"
#include "ops/similarity/cuda/strip_exact.cuh"
#include "ops/similarity/cuda/strip_facts.cuh"
#include "portable/traits.h"

namespace halofuse::similarity {

template <class Shape>
class StripKernel {
  static constexpr bool kHasGradient = Shape::kGradients > 0;
  static constexpr int kHalo = Shape::kInputHalo;

 public:
  using Parameters = StripParameters;
  static constexpr int kMostThreads = kMostWarps * kWarpSize;
  static constexpr int kBlocksPerCore = 1;

  static __device__ void run(const Parameters& parameters, const Buffers& buffers) {
    cuda::await_earlier_work();
    StripKernel(parameters.problem, buffers, parameters.grid).walk_and_settle();
  }

 private:
  __device__ StripKernel(const Problem<float>& problem, const Buffers& buffers,
                         const StripGrid& grid)
      : problem_(problem),
        buffers_(buffers),
        grid_(grid),
        shared_(cuda::dynamic_shared<typename Shape::Shared>()),
        thread_(static_cast<int>(threadIdx.x)),
        warp_(__shfl_sync(~0U, static_cast<int>(threadIdx.x / kWarpSize), 0)) {}

  // The exact routine has a loop of its own. In one with the walks, what it works out ahead of time
  // would take their registers.
  __device__ void walk_and_settle() const {
    if (thread_ < Shape::kSegments) shared_.doubted_pieces[thread_] = 0;
    for_each_piece([&](const Strip& strip) {
      warp_ < kColumnWarps ? walk_columns(strip) : walk_rows(strip, warp_ - kColumnWarps);
    });
    sync_block();
    uint32_t any = 0;
    HF_UNROLL
    for (int index = 0; index < Shape::kSegments; ++index) any |= shared_.doubted_pieces[index];
    if (__any_sync(~0U, any != 0))
      for_each_piece([&](const Strip& strip) { settle_doubts(strip); });
  }

  template <class Visit>
  __device__ void for_each_piece(const Visit& visit) const {
    const int first = static_cast<int>(blockIdx.x) * grid_.chunk_rows.value;
    const int end = first + min(grid_.chunk_rows.value, grid_.total_rows - first);
    for (int at = first; at < end;) {
      const Strip strip = strip_at(at, end);
      if (strip.height > 0) visit(strip);
      at += grid_.strip_rows.value - strip.top;
    }
  }

  // Channels vary fastest: where they share cache lines, their blocks run at the same time.
  __device__ Strip strip_at(int at, int end) const {
    int index = at;
    const int top = grid_.strip_rows.split(index);
    const uint32_t bit = 1U << static_cast<unsigned>(index) % kMostPieces;
    const int channel =
        Shape::kSideBySide ? 0 : grid_.channel_groups.split(index) * Shape::kChannels;
    const int across = grid_.strips.split(index);
    const int left = across * Shape::kStride - Shape::kInset;
    const int first = across == 0 ? Shape::kInset : Shape::kCentreHalo;
    const int last =
        across + 1 == grid_.strips.value ? grid_.width - left : Shape::kCentreHalo + Shape::kStride;
    return {{static_cast<unsigned>(index), static_cast<unsigned>(channel)},
            left,
            {first, last - first},
            top,
            min(end - at, problem_.extents.rows - top),
            static_cast<int>(blockIdx.x) - grid_.chunk_rows.quotient(at - top),
            bit};
  }

  static __device__ int batch_count(const Strip& strip) {
    return ceil_div(strip.height + 2 * kHalo, kBatchRows);
  }

  // The column threads sync with each row group in turn: they take the batch that it has just
  // filled, and it takes back the one before, which they have finished. One barrier for both is
  // quicker than a pair that lets either side run ahead, and racecheck can follow it.
  //
  // It also says whether to give the piece up, which only one with a single plane does: a plane's
  // bits must not depend on another's values. So as not to wait for that answer, all do one more
  // batch; and `__any_sync` tells the assembler that a warp agrees on it.
  static __device__ bool swap_batches(int row_group, bool gives_up = false) {
    if constexpr (Shape::kSegments == 1)
      return cuda::vote_at(row_group, kRowGroupThreads + kStripColumns, gives_up);
    cuda::wait_at(row_group, kRowGroupThreads + kStripColumns);
    return false;
  }
  static __device__ void sync_block() { cuda::wait_at(kBlockBarrier, blockDim.x); }
  static __device__ void sync_columns() { cuda::wait_at(kColumnsBarrier, kStripColumns); }

  // The last warps of column threads do a segment's sums each.
  __device__ int own_segment() const { return kColumnWarps - 1 - warp_; }
  __device__ bool has_sums() const { return !Shape::kUpstreamMap && has_results(problem_); }
  __device__ SumWarp<Shape> summer() const {
    return {problem_, buffers_, grid_, shared_, own_segment(), lane_index()};
  }

  __device__ void walk_rows(const Strip& strip, int warp) const {
    const int lane = lane_index();
    const int advance = Shape::Known::row_groups() * kBatchRows;
    const int first = strip.top - kHalo;
    const RowIo<Shape> io(problem_, buffers_, grid_, strip, lane);
    typename RowIo<Shape>::Inputs inputs = {};
    bool has_pixels = io.fetch_inputs(first + warp, inputs);
    const int64_t channel = strip.plane.channel + lane % Shape::kChannels;
    const RowDecoder<Shape> decoder(
        problem_, buffers_, {strip.plane.image, min(channel, problem_.extents.channels - 1)});
    if constexpr (Shape::kSideBySide) sync_block();
    sync_block();

    const RowWarp<Shape> worker(problem_, grid_, io, decoder, strip.left, shared_, lane);
    const bool wants_l1 =
        !Shape::kUpstreamMap && (problem_.l1_factor != 0 || present(problem_.l1_term));
    const int top = compiler_keep_uniform(strip.top);
    const int height = compiler_keep_uniform(strip.height);
    const int row_group = compiler_keep_uniform(warp / kBatchRows);
    const int end = compiler_keep_uniform(first + batch_count(strip) * kBatchRows);
    Conditional<Shape::kSideBySide, L1Sums<Shape>, L1Sum<Shape>> l1(&shared_.l1_sums[warp][lane]);
    bool gives_up = false;
    HF_NO_UNROLL
    for (int row = first + warp, place = warp;
         row < end + 2 * advance && !__any_sync(~0U, gives_up); row += advance, place ^= advance) {
      typename Shape::Row& cells = shared_.rows[place];
      if (row >= top - kHalo + advance) gives_up = swap_batches(row_group);
      if constexpr (kHasGradient) {
        const int finished = row - 2 * advance - kHalo;
        if (within(finished - top, height)) {
          // Only a small window's filter leaves registers for the upstream map to arrive in.
          typename RowIo<Shape>::Outputs outputs = io.no_outputs();
          io.fetch_outputs(finished, false, outputs);
          if constexpr (Shape::kRadius < 5) io.fetch_upstream(finished, outputs);
          worker.filter_slopes(cells);
          io.fetch_outputs(finished, true, outputs);
          if constexpr (Shape::kRadius == 5) io.fetch_upstream(finished, outputs);
          worker.store_gradients(finished, outputs, cells);
        }
      }
      if (row >= end) {
        // The row group's last swap is still to come, and shows this to the column threads.
        if (row < end + advance && !gives_up) l1.leave();
        continue;
      }
      if (!has_pixels) io.clear(inputs);
      worker.stage(has_pixels, inputs, cells, wants_l1 && within(row - top, height), l1);
      has_pixels = io.fetch_inputs(row + advance, inputs);
      worker.filter_moments(cells);
    }
  }

  __device__ void walk_columns(const Strip& strip) const {
    const Segments<Shape> segments = {problem_, grid_, strip};
    const FactFinder<Shape> finder = {problem_, buffers_, segments, shared_};
    finder.run(warp_, has_sums());
    if constexpr (Shape::kSideBySide) {
      sync_block();  // The row warps too, which read the last piece's facts to its end.
      finder.spread();
    }
    sync_block();

    ColumnThread<Shape> worker(problem_, buffers_, grid_, strip, shared_, thread_);
    const int first = ColumnThread<Shape>::first_row(strip);
    const int end = first + batch_count(strip) * kBatchRows;
    int buffer = 0;
    const bool is_idle = !Shape::kSideBySide && strip.left + warp_ * kWarpSize / Shape::kChannels >=
                                                    problem_.extents.columns;
    bool gives_up = false;
    HF_NO_UNROLL
    for (int row = first; row < end && !gives_up; row += kBatchRows) {
      const bool votes =
          swap_batches(buffer & (Shape::Known::row_groups() - 1), worker.has_grave_doubt());
      if (!is_idle) worker.run(&shared_.rows[buffer * kBatchRows], row);
      buffer = (buffer + 1) & (2 * Shape::Known::row_groups() - 1);
      gives_up = __any_sync(~0U, votes);
    }
    // Each row group still has to take back its last batch. The sums leave while it finishes that.
    HF_NO_UNROLL
    for (int i = 0; i < Shape::Known::row_groups() - (gives_up ? 1 : 0); ++i)
      swap_batches((buffer + i) & (Shape::Known::row_groups() - 1), gives_up);
    worker.leave_sums();
    // Another warp may write the next piece's as soon as they have passed this barrier.
    const SumPlace place = shared_.sum_places[min(own_segment(), Shape::kSegments - 1)];
    sync_columns();
    if (own_segment() < segments.count()) judge(segments[own_segment()], place, strip.bit);
  }

  __device__ void judge(const Segment& segment, const SumPlace& place, uint32_t bit) const {
    if (segment.owned.count == 0) return;
    const SumWarp<Shape> summer = this->summer();
    const ColumnSums columns = summer.of_columns(segment.left);
    const Pair<float> doubts = warp_sum(columns.doubts);
    const Pair<float> sums = warp_sum({columns.dissimilarity, summer.of_rows(segment)});
    if (__any_sync(~0U, is_doubtful(verdict_of(doubts, kHasGradient)))) {
      if (lane_index() == 0) shared_.doubted_pieces[own_segment()] |= bit;
    } else if (has_sums()) {
      summer.hand_in(place, {sums.first, sums.second / place.range});
    }
  }

  __device__ void settle_doubts(const Strip& strip) const {
    const Segments<Shape> segments = {problem_, grid_, strip};
    const unsigned lane = lane_index();
    HF_NO_UNROLL
    for (int index = 0; index < segments.count(); ++index) {
      if (!__any_sync(~0U, (shared_.doubted_pieces[index] & strip.bit) != 0)) continue;
      const bool sums = has_sums() && index == own_segment();
      if (sums && lane == 0)
        shared_.sum_places[index] = place_of(segments, index, buffers_,
                                             range_of(problem_, buffers_, segments[index].plane));
      ExactTeams<Shape>::run(problem_, buffers_, shared_, segments[index],
                             {strip.top, strip.height}, warp_);
      sync_block();
      if (sums)
        summer().hand_in(
            shared_.sum_places[index],
            warp_sum(lane < blockDim.x / kWarpSize ? shared_.team_sums[lane] : Pair<float>{0, 0}));
      sync_block();
    }
  }

  const Problem<float>& problem_;
  const Buffers& buffers_;
  const StripGrid& grid_;
  typename Shape::Shared& shared_;
  int thread_;
  int warp_;  // by a shuffle, so that it is known to be uniform
};

}  // namespace halofuse::similarity
