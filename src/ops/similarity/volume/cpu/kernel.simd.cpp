// The volume schedule on a CPU: both passes in one walk, which needs no workspace.
//
// A piece takes a slab of four slices of windows at a time, and streams down its rows:
//
//     voxels -> filter across -> rings -> filter down -> filter along -> evaluate
//            -> collect along -> rings -> collect down -> spread across -> gradients
//
// The slices come first and last, so that what waits for the next slab is only voxels and their
// gradients. An image has its rows for slices, and so skips the rings.
#include "ops/similarity/volume/cpu/kernel.h"

#include "ops/similarity/cpu/writer.h"
#include "ops/similarity/volume/cpu/scratch.h"
#include "ops/similarity/volume/cpu/upcoming.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {
namespace {

using similarity::Span;
using volume::CpuPiece;

int end_of(Span span) { return span.first + span.count; }
bool holds(Span span, int index) { return within(index - span.first, span.count); }

// Of the windows that exist along an axis, those that a piece needs.
template <class Real>
Span centres_of(const similarity::Problem<Real>& problem, Span owned,
                const similarity::AxisWindow<Real>& axis, int size) {
  const int halo = has_gradient(problem) ? axis.radius : 0;
  const int first = max(owned.first - halo, axis.margin);
  return {first, max(min(end_of(owned) + halo, size - axis.margin) - first, 0)};
}

// It starts whole runs before the owned columns. Hands of whole vectors load quicker, and are worth
// a little waste. An odd number of cache lines keeps a row's fields out of each other's cache sets.
template <class Real>
Frame frame_of(Span owned, Span inputs, int radius) {
  const int first = owned.first - whole(owned.first - inputs.first, kCpuRun);
  const int end = max(end_of(inputs), owned.first + whole(owned.count, kCpuRun) + radius);
  const int least = whole(end - first, 16) / kCpuRun;
  const int aligned = whole(least, Vec<Real>::kLanes);
  const int hand = 8 * aligned <= 9 * least ? aligned : least;
  return {first, hand, (kCpuRun * hand + 16) | static_cast<int>(64 / sizeof(Real))};
}

// One image's gradient, if it has one. The first walk of a piece `records` all else.
template <class Real, bool Masked>
class VolumeWalk {
 public:
  VolumeWalk(const SsimColumns<Real>& columns, similarity::CpuTile& tile, const CpuPiece& piece,
             VolumeScratch<Real>& scratch, similarity::Image image, bool records)
      : columns_(columns),
        problem_(columns.problem),
        window_(problem_.window),
        tile_(tile),
        piece_(piece),
        scratch_(scratch),
        frame_(frame_of<Real>(piece.columns, columns.inputs, columns.radius)),
        loops_(VolumeLoops<Real>::of(problem_)),
        at_(problem_, loops_, piece.rows.count, frame_.pitch,
            reinterpret_cast<Real*>(&scratch + 1)),
        reader_(columns, image, frame_, loops_.voxel_fields, scratch.voxels),
        writer_(columns),
        upcoming_(columns, image),
        image_(image),
        records_(records),
        has_gradient_(has_gradient(problem_)),
        searches_(volume::searches(problem_)),
        slices_(centres_of(problem_, piece.slices, window_.slices, problem_.extents.slices)),
        rows_(centres_of(problem_, piece.rows, window_.rows, problem_.extents.rows)),
        input_rows_(SsimColumns<Real>::widened(rows_, window_.rows.radius)) {
    const int lanes_before = ceil_div(columns.radius, kCpuRun);
    for (int k = 0; k < 2 * columns.radius + kCpuRun; ++k) {
      const int column = frame_.first + kCpuRun * lanes_before + k - columns.radius;
      hand_offsets_[k] = frame_.place_of(column) - lanes_before;
    }
  }

  // Returns the sums so far.
  Pair<double> run() {
    if (records_ && !piece_.recounts && (needs_l1(problem_) || present(problem_.grad_weight)))
      record_pixels();
    if (has_gradient_) prepare_adjoint();
    for (int first = slices_.first; rows_.count > 0 && first < end_of(slices_); first += kCpuRun)
      walk_slab({first, min(kCpuRun, end_of(slices_) - first)});
    const Pair<double> sums = writer_.sums(0);
    return {sums.first, piece_.recounts ? coverage_ : sums.second};
  }

 private:
  Real* voxels_of(int row) const {
    return at_.voxels + (row - input_rows_.first) * at_.voxel_ring.length();
  }

  static void clear(Real* first, std::ptrdiff_t count) {
    std::memset(first, 0, count * sizeof(Real));
  }

  void record_pixels() const {
    for (tile_.slice = piece_.slices.first; tile_.slice < end_of(piece_.slices); ++tile_.slice) {
      for (int row = piece_.rows.first; row < end_of(piece_.rows); ++row) {
        reader_.describe(tile_.slice, row, scratch_.pixels);
        writer_.record_pixels(row, scratch_.pixels);
      }
    }
  }

  void prepare_adjoint() const {
    clear(at_.gradients, piece_.rows.count * at_.gradient_ring.length());
    clear(scratch_.weights.at, frame_.length());
    const volume::Placing placing = {0, problem_.extents.columns, problem_.border};
    for (int column = frame_.first; column < frame_.first + frame_.length(); ++column) {
      store_taps(window_.columns, placing, column,
                 {at_.column_taps + frame_.place_of(column), frame_.pitch}, 1);
    }
  }

  // So many copies of each of output i's.
  static void store_taps(const similarity::AxisWindow<Real>& window, volume::Placing placing, int i,
                         Spaced<Real> out, int copies) {
    const volume::Axis<Real, 1, volume::kPeak> axis = {&window};
    Real taps[similarity::kMaxWindow];
    fold_taps(axis, placing, i, taps);
    for (int k = 0; k < axis.size(); ++k) {
      for (int e = 0; e < copies; ++e) out[k][e] = taps[k];
    }
  }

  // A call that searches retraces its steps: each output takes the anchor of the `moments` that
  // were in its place. In any other, that is the anchor of the slopes there.
  void collect_along(Real* moments, Real* out) const {
    const Neighbours<Real> slopes = {at_.window_slopes, hand_offsets_};
    const Spaced<Real> hands = {out, frame_.hand};
    if (loops_.columns.collect != nullptr && !repeats_pixels(problem_.border))
      return loops_.columns.collect(along_, slopes, hands);
    collect_each<Real>(along_, slopes, hands, {{at_.column_taps, frame_.hand}, frame_.pitch, true},
                       {searches_ ? moments : slopes.base, hand_offsets_ + columns_.radius});
  }

  void collect_down(int first, Neighbours<Real> moments, Neighbours<Real> slopes, int j) const {
    const int radius = window_.rows.radius;
    const volume::Placing placing = {first, problem_.extents.rows, problem_.border};
    const Spaced<Real> out = {collected(j, 0), at_.slope_row};
    if (loops_.rows.collect != nullptr && !is_folded(placing, kCpuRun, radius))
      return loops_.rows.collect(down_, slopes, out);
    constexpr int kLanes = Vec<Real>::kLanes;
    const Spaced<Real> taps = {at_.row_taps, (2 * radius + 1) * kLanes};
    for (int i = 0; j == 0 && i < kCpuRun; ++i)
      store_taps(window_.rows, placing, i, {taps[i], kLanes}, kLanes);
    collect_each<Real>(down_, slopes, out, {taps, kLanes, false},
                       searches_ ? moments : slopes.from(radius));
  }

  // Each run of rows of windows completes the inputs of a run of rows of slopes. Inputs that only
  // spare outputs would take are left stale.
  void walk_slab(Span slab) {
    const int radius = window_.rows.radius;
    const int halo = has_gradient_ ? radius : 0;
    const int height = radius > 0 ? kCpuRun : 1;
    aim_at(slab);
    int next = input_rows_.first;
    for (int first = piece_.rows.first - whole(2 * halo, kCpuRun); first < end_of(piece_.rows);
         first += height) {
      for (; next < min(first + halo + height + radius, end_of(input_rows_)); ++next)
        filter_across(slab, next);
      for (int j = 0; j < slab.count; ++j) {
        if (radius > 0) {
          walk_rows(slab, j, first + halo);
        } else {
          evaluate_row(slab, j, first, at_.moments + j * at_.moment_ring.length(), collected(j, 0));
        }
      }
      if (!has_gradient_ || first < piece_.rows.first) continue;
      for (int i = 0; i < min(height, end_of(piece_.rows) - first); ++i)
        finish_row(slab, first + i, collected(0, i));
    }
  }

  // Padding hands its gradient to its source, which is always in the same window.
  void aim_at(Span slab) {
    const int radius = window_.slices.radius;
    at_.voxel_ring.list(slab.first - radius, voxel_offsets_);
    if (!has_gradient_) return;
    for (int k = 0; k < at_.gradient_ring.count; ++k) {
      const int source =
          source_of(slab.first - radius + k, problem_.extents.slices, problem_.border);
      const bool is_owned = k < slab.count + 2 * radius && holds(piece_.slices, source);
      gradient_offsets_[k] = is_owned ? at_.gradient_ring[source] : -1;
    }
    clear(collected(slab.count, 0), (kCpuRun - slab.count) * kCpuRun * at_.slope_row);
  }

  Real* collected(int j, int i) const { return at_.collected + (j * kCpuRun + i) * at_.slope_row; }

  void filter_across(Span slab, int row) const {
    const int radius = window_.slices.radius;
    const Neighbours<Real> voxels = {voxels_of(row), voxel_offsets_};
    for (int k = slab.first == slices_.first ? 0 : 2 * radius; k < slab.count + 2 * radius; ++k)
      reader_.read(slab.first - radius + k, row, voxels[k]);
    const std::ptrdiff_t place = window_.rows.radius > 0 ? at_.moment_ring[row] : 0;
    loops_.slices.filter(across_, voxels, {at_.moments + place, at_.moment_ring.length()});
  }

  // A run of rows of windows in slice j of the slab; and the slopes of the rows a radius above.
  void walk_rows(Span slab, int j, int top) {
    const int radius = window_.rows.radius;
    const Neighbours<Real> moments = {at_.moments + j * at_.moment_ring.length(), moment_offsets_};
    const Neighbours<Real> slopes = {at_.slopes + j * at_.slope_ring.length(), slope_offsets_};
    if (j == 0) {
      at_.moment_ring.list(top - radius, moment_offsets_);
      at_.slope_ring.list(top - 2 * radius, slope_offsets_);
    }
    if (top + kCpuRun > rows_.first && top < end_of(rows_))
      loops_.rows.filter(down_, moments, {at_.filtered, at_.moment_row});
    for (int i = 0; i < kCpuRun; ++i)
      evaluate_row(slab, j, top + i, at_.filtered + i * at_.moment_row, slopes[2 * radius + i]);
    if (has_gradient_ && top - radius >= piece_.rows.first)
      collect_down(top - radius, moments, slopes, j);
  }

  // From moments that lack the columns' filter, to slopes that have its adjoint.
  void evaluate_row(Span slab, int j, int row, Real* moments, Real* slopes) {
    const int pivot = window_.slices.radius + (loops_.slices.shares_anchor ? 1 : j);
    const Real* anchors =
        holds(input_rows_, row) ? voxels_of(row) + voxel_offsets_[pivot] : nullptr;
    if (!holds(rows_, row)) {
      // There are no windows here, but a run of the adjoint may take their anchors.
      if (!has_gradient_) return;
      clear(slopes, at_.slope_row);
      if (anchors != nullptr && !searches_)
        std::memcpy(slopes, anchors, 2 * frame_.pitch * sizeof(Real));
      return;
    }
    const int slice = tile_.slice = slab.first + j;
    const bool records = records_ && holds(piece_.slices, slice) && holds(piece_.rows, row);
    if (Masked || (records && problem_.writes_map != 0))
      reader_.describe(slice, row, scratch_.pixels);
    loops_.columns.filter(along_, {moments, hand_offsets_}, {at_.windows, frame_.hand});
    loops_.evaluate({reader_.careful(), slice, row, frame_, existing_, at_.windows,
                     has_gradient_ ? slope_weights(row) : nullptr, anchors, piece_.recounts,
                     at_.terms, at_.window_slopes, upcoming_.at(slice, row)});
    if (records) record_windows(row);
    if (has_gradient_) collect_along(moments, slopes);
  }

  // Dealt; and only once, if all rows have the same.
  const Real* slope_weights(int row) {
    const Real* weights = writer_.slope_weights(row, scratch_.pixels);
    if (weights == scratch_.writers.ssim_weight.at && has_dealt_weights_) return at_.weights;
    std::memcpy(scratch_.weights.at + (columns_.centres.first - frame_.first), weights,
                columns_.centres.count * sizeof(Real));
    frame_.deal(scratch_.weights.at, at_.weights);
    has_dealt_weights_ = true;
    return at_.weights;
  }

  // Where a span starts in a dealt row, once that is in order.
  const Real* in_order(const Real* row, Span span) const {
    frame_.put_in_order(row, scratch_.results.at);
    return scratch_.results.at + (span.first - frame_.first);
  }

  void record_windows(int row) {
    const Span span = columns_.counted;
    writer_.record_windows(row, scratch_.pixels, in_order(at_.terms, span));
    if (!piece_.recounts) return;
    const Real* mask = scratch_.pixels.mask.at + columns_.index(span, columns_.inputs);
    for (int i = 0; i < span.count; ++i) coverage_ += Masked ? mask[i] : 1;
  }

  // Adds the slab's slopes to a row of each slice, and stores those that no later slab reaches.
  void finish_row(Span slab, int row, Real* slopes) const {
    const int radius = window_.slices.radius;
    Real* gradients = at_.gradients + (row - piece_.rows.first) * at_.gradient_ring.length();
    Ring::Offsets offsets;
    for (int k = 0; k < at_.gradient_ring.count; ++k)
      offsets[k] = gradient_offsets_[k] < 0 ? at_.discarded - gradients : gradient_offsets_[k];
    loops_.slices.spread(across_, {slopes, kCpuRun * at_.slope_row},
                         {voxels_of(row), voxel_offsets_}, {gradients, offsets});
    const int end = end_of(slab) < end_of(slices_) ? end_of(slab) - radius : end_of(piece_.slices);
    for (tile_.slice = max(slab.first - radius, piece_.slices.first); tile_.slice < end;
         ++tile_.slice) {
      Real* finished = gradients + at_.gradient_ring[tile_.slice];
      const Real* values = in_order(finished, columns_.owned);
      clear(finished, frame_.length());
      reader_.describe(tile_.slice, row, scratch_.pixels);
      writer_.store_gradient(image_, row, scratch_.pixels, writer_.l1_weights(row, scratch_.pixels),
                             [values](int i) { return values[i]; });
    }
  }

  const SsimColumns<Real>& columns_;
  const similarity::Problem<Real>& problem_;
  const similarity::Window<Real>& window_;
  similarity::CpuTile& tile_;  // whose slice the writer takes
  const CpuPiece& piece_;
  VolumeScratch<Real>& scratch_;
  Frame frame_;
  Sweep<Real> across_ = {&window_.slices, frame_.length(), frame_.pitch};
  Sweep<Real> down_ = {&window_.rows, frame_.length(), frame_.pitch};
  Sweep<Real> along_ = {&window_.columns, frame_.hand, frame_.pitch};
  VolumeLoops<Real> loops_;
  VolumeRows<Real> at_;
  VoxelReader<Real> reader_;
  SsimWriter<Real, Masked> writer_;
  VolumeUpcoming<Real> upcoming_;
  similarity::Image image_;
  bool records_;
  bool has_gradient_;
  bool searches_;
  Span slices_;  // these two are of windows
  Span rows_;
  Span input_rows_;
  Span existing_ = columns_.overlap(columns_.centres, columns_.margin);
  Ring::Offsets hand_offsets_;      // of the inputs of a run along the columns
  Ring::Offsets voxel_offsets_;     // these two are of the slab's inputs
  Ring::Offsets gradient_offsets_;  // -1 for one to discard
  Ring::Offsets moment_offsets_;    // and these of a run of rows
  Ring::Offsets slope_offsets_;
  bool has_dealt_weights_ = false;
  double coverage_ = 0;  // a recount's sum of the mask
};

template <class Real>
std::size_t scratch_bytes(const similarity::Problem<Real>& problem, const CpuPiece& piece) {
  const int radius = problem.window.columns.radius;
  const Frame frame =
      frame_of<Real>(piece.columns, SsimColumns<Real>::widened(piece.columns, 2 * radius), radius);
  const VolumeRows<Real> rows(problem, VolumeLoops<Real>::of(problem), piece.rows.count,
                              frame.pitch, nullptr);
  return sizeof(VolumeScratch<Real>) + rows.length() * sizeof(Real);
}

template <class Real>
Pair<double> run_piece(const similarity::Problem<Real>& problem, const Buffers& buffers,
                       const CpuPiece& piece, void* memory) {
  VolumeScratch<Real>& scratch = *static_cast<VolumeScratch<Real>*>(memory);
  similarity::CpuTile tile = {piece.plane, 1, 0, piece.rows, piece.columns, 0};
  const SsimColumns<Real> columns = {problem, buffers, tile, scratch.writers};
  columns.prepare_writer();
  Pair<double> sums = {0, 0};
  bool records = true;
  for (const similarity::Image image :
       {similarity::kImageX, similarity::kImageY, similarity::kImageAdjusted}) {
    if (has_gradient(problem) ? !present(gradient_layout(problem, image)) : !records) continue;
    sums = present(problem.mask)
               ? VolumeWalk<Real, true>(columns, tile, piece, scratch, image, records).run()
               : VolumeWalk<Real, false>(columns, tile, piece, scratch, image, records).run();
    records = false;
  }
  return sums;
}

}  // namespace

template <class Real>
volume::CpuKernel<Real> volume_kernel() {
  return {scratch_bytes<Real>, run_piece<Real>};
}

template volume::CpuKernel<float> volume_kernel();
template volume::CpuKernel<double> volume_kernel();

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
