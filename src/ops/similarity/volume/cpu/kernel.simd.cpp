// The volume schedule on a CPU: both passes in one walk, which needs no workspace.
//
// A piece streams across its slices, and down the rows of each, through rings that stay in cache:
//
//     voxels -> filter along -> ring of rows -> filter down -> ring of slices -> filter across
//            -> evaluate
//            -> collect along -> rings of rows -> collect down -> ring of slices -> collect across
//            -> gradient
//
// An image has its rows for slices, and so skips the rings of rows.
#include "ops/similarity/volume/cpu/kernel.h"

#include "ops/similarity/cpu/writer.h"
#include "ops/similarity/volume/cpu/loops.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {
namespace {

using similarity::Span;
using volume::CpuPiece;
constexpr int kRun = volume::kCpuRun;

constexpr int whole(int count, int unit) { return ceil_div(count, unit) * unit; }
constexpr int end_of(Span span) { return span.first + span.count; }
constexpr Span widened(Span span, int halo) { return {span.first - halo, span.count + 2 * halo}; }
bool holds(Span span, int index) { return within(index - span.first, span.count); }

// The latest inputs of a filter, which are enough for a run.
template <class Real>
struct Ring {
  int count;
  std::ptrdiff_t pitch;
  Real* first;

  // An index is never further below 0 than two radii and a run.
  Real* operator[](int index) const { return first + (index + 2 * count) % count * pitch; }

  void list(int index, Real** starts) const {
    Real* start = (*this)[index];
    for (int k = 0; k < count; ++k) {
      starts[k] = start;
      start = start + pitch == first + count * pitch ? first : start + pitch;
    }
  }
};

// Everything but the rings, whose sizes depend on the call.
template <class Real>
struct VolumeScratch {
  SsimScratch<Real> writers;
  typename SsimScratch<Real>::Input pixels;
  VoxelLines<Real> voxels;
  WindowLines<Real> windows;
  Line<Real> gradients;
};

// The rest. Lengths are in numbers.
template <class Real>
struct Rings {
  std::ptrdiff_t moment_row;
  std::ptrdiff_t slope_row;
  Ring<Real> moment_rows;
  Ring<Real> moment_slices;
  Ring<Real> slope_rows;  // each is a row of every slice of a run
  Ring<Real> slope_slices;
  Real* run[kRun];  // a row of each slice: their moments, or their slopes
  Line<Real>* folded_taps;
  std::ptrdiff_t length = 0;

  // Without `memory`, only to find its length.
  Rings(const similarity::Problem<Real>& problem, const CpuPiece& piece, int moment_fields,
        Real* memory) {
    const similarity::Window<Real>& window = problem.window;
    const int halos = has_gradient(problem) ? 2 : 0;
    const int unit = window.rows.radius > 0 ? kRun : 1;
    moment_row = moment_fields * whole(piece.columns.count + halos * window.columns.radius, 16);
    slope_row = halos > 0 ? SlopeCell<Real>::kFields * whole(piece.columns.count, 16) : 0;
    const auto take = [&](std::ptrdiff_t count) {
      length += count;
      return memory == nullptr ? nullptr : memory + (length - count);
    };

    // An odd number of cache lines keeps a filter's inputs from falling into one cache set.
    const auto ring = [&](const similarity::AxisWindow<Real>& axis, std::ptrdiff_t size) {
      const int count = 2 * axis.radius + kRun;
      constexpr std::ptrdiff_t kLine = 64 / sizeof(Real);
      const std::ptrdiff_t pitch = size | kLine;
      return Ring<Real>{count, pitch, take(count * pitch)};
    };
    moment_rows = ring(window.rows, moment_row);
    moment_slices = ring(window.slices,
                         moment_row * whole(piece.rows.count + halos * window.rows.radius, unit));
    slope_rows = ring(window.rows, kRun * slope_row);
    slope_slices = ring(window.slices, slope_row * whole(piece.rows.count, unit));
    for (Real*& row : run) row = take(moment_row);
    const bool folds = halos > 0 && repeats_pixels(problem.border);
    Real* taps =
        take(folds ? (2 * window.columns.radius + 1) * sizeof(Line<Real>) / sizeof(Real) : 0);
    folded_taps = folds ? reinterpret_cast<Line<Real>*>(taps) : nullptr;
  }
};

// One image's gradient, if it has one. The first walk of a piece `records` all else.
template <class Real, bool Masked>
class VolumeWalk {
  using Starts = Real * [similarity::kMaxWindow - 1 + kRun];

 public:
  VolumeWalk(const SsimColumns<Real>& columns, similarity::CpuTile& tile, const CpuPiece& piece,
             VolumeScratch<Real>& scratch, similarity::Image image, bool records)
      : columns_(columns),
        problem_(columns.problem),
        window_(problem_.window),
        tile_(tile),
        piece_(piece),
        scratch_(scratch),
        loops_(VolumeLoops<Real>::of(problem_)),
        rings_(problem_, piece, loops_.moment_fields, reinterpret_cast<Real*>(&scratch + 1)),
        reader_(columns, image),
        writer_(columns),
        image_(image),
        records_(records),
        has_gradient_(has_gradient(problem_)),
        searches_(volume::searches(problem_)),
        slices_(centres_of(piece.slices, window_.slices, problem_.extents.slices)),
        rows_(centres_of(piece.rows, window_.rows, problem_.extents.rows)) {}

  // Returns the sums so far.
  Pair<double> run() {
    if (rings_.folded_taps != nullptr) fold_column_taps();
    const int radius = window_.slices.radius;
    const int halo = has_gradient_ ? radius : 0;

    // Each run of windows completes the inputs of a run of gradients.
    int next = slices_.first - radius;
    for (int first = piece_.slices.first - whole(2 * halo, kRun); first < end_of(piece_.slices);
         first += kRun) {
      const int needed = min(first + halo + kRun, end_of(slices_)) + radius;
      for (; slices_.count > 0 && rows_.count > 0 && next < needed; ++next) filter_slice(next);
      evaluate_slices(first + halo);
      if (has_gradient_ && first >= piece_.slices.first) finish_slices(first);
    }
    const Pair<double> sums = writer_.sums(0);
    return {sums.first, piece_.recounts ? coverage_ : sums.second};
  }

 private:
  // Of the windows that exist, those that the piece needs.
  Span centres_of(Span owned, const similarity::AxisWindow<Real>& axis, int size) const {
    const Span wanted = widened(owned, has_gradient_ ? axis.radius : 0);
    const int first = max(wanted.first, axis.margin);
    return {first, max(min(end_of(wanted), size - axis.margin) - first, 0)};
  }

  void fold_column_taps() const {
    const volume::Axis<Real, 1, volume::kPeak> axis = {&window_.columns};
    const volume::Placing placing = {piece_.columns.first, problem_.extents.columns,
                                     problem_.border};
    for (int i = 0; i < piece_.columns.count; ++i) {
      Real taps[similarity::kMaxWindow];
      fold_taps(axis, placing, i, taps);
      for (int k = 0; k < axis.size(); ++k) rings_.folded_taps[k].at[i] = taps[k];
    }
  }

  static void list_rows(Real* first, std::ptrdiff_t pitch, Real* (&rows)[kRun]) {
    for (int i = 0; i < kRun; ++i) rows[i] = first + i * pitch;
  }

  void filter_row(int slice, int row, Real* out) const {
    reader_.read(slice, row, columns_.inputs, scratch_.voxels);
    loops_.filter_columns(window_.columns, scratch_.voxels, out, columns_.centres.count);
  }

  // Into the ring of slices. Inputs that only spare outputs would take are left stale.
  void filter_slice(int slice) const {
    const int radius = window_.rows.radius;
    Real* out = rings_.moment_slices[slice];
    int next = rows_.first - radius;
    for (int top = rows_.first; top<end_of(rows_); top += radius> 0 ? kRun : 1) {
      Real* top_row = out + (top - rows_.first) * rings_.moment_row;
      if (radius == 0) {
        filter_row(slice, top, top_row);
        continue;
      }
      for (; next < min(top + kRun, end_of(rows_)) + radius; ++next)
        filter_row(slice, next, rings_.moment_rows[next]);
      Starts starts;
      Real* rows[kRun];
      rings_.moment_rows.list(top - radius, starts);
      list_rows(top_row, rings_.moment_row, rows);
      loops_.rows.filter(window_.rows, {starts, 0}, rows, columns_.centres.count);
    }
  }

  // The windows of a run of slices, and their slopes into the ring of slices.
  void evaluate_slices(int first) {
    Starts moments;
    rings_.moment_slices.list(first - window_.slices.radius, moments);
    Real* out[kRun];
    for (int j = 0; j < kRun; ++j) out[j] = rings_.slope_slices[first + j];
    const int radius = has_gradient_ ? window_.rows.radius : 0;
    int next = piece_.rows.first - radius;
    for (int top = piece_.rows.first; top<end_of(piece_.rows); top += radius> 0 ? kRun : 1) {
      const std::ptrdiff_t offset = (top - piece_.rows.first) * rings_.slope_row;
      Real* rows[kRun];
      if (radius == 0) {
        for (int j = 0; j < kRun; ++j) rows[j] = out[j] + offset;
        evaluate_rows(first, top, moments, rows);
        continue;
      }
      for (; next < top + kRun + radius; ++next) {
        list_rows(rings_.slope_rows[next], rings_.slope_row, rows);
        evaluate_rows(first, next, moments, rows);
      }
      Starts starts;
      rings_.slope_rows.list(top - radius, starts);
      for (int j = 0; j < kRun; ++j) {
        list_rows(out[j] + offset, rings_.slope_row, rows);
        loops_.rows.collect(window_.rows, {top, problem_.extents.rows, problem_.border},
                            {starts, j * rings_.slope_row}, rows, piece_.columns.count);
      }
    }
  }

  // One row of each of those slices, and their slopes collected along it.
  void evaluate_rows(int first, int row, const Starts& moments, Real* const (&out)[kRun]) {
    if (holds(rows_, row) && first + kRun > slices_.first && first < end_of(slices_)) {
      loops_.slices.filter(window_.slices, {moments, (row - rows_.first) * rings_.moment_row},
                           rings_.run, columns_.centres.count);
    }
    for (int j = 0; j < kRun; ++j) {
      evaluate_row(first + j, row, rings_.run[j]);
      if (!has_gradient_) continue;
      loops_.collect_columns(window_.columns, rings_.folded_taps, scratch_.windows, out[j],
                             piece_.columns.count);
    }
  }

  // Into scratch.windows. Even where there are none, a run of the adjoint may take their anchors.
  void evaluate_row(int slice, int row, const Real* moments) {
    const bool has_windows = holds(slices_, slice) && holds(rows_, row);
    const bool records = records_ && holds(piece_.slices, slice) && holds(piece_.rows, row);
    WindowLines<Real>& windows = scratch_.windows;
    if (has_gradient_ && !searches_) reader_.read(slice, row, columns_.centres, windows.centres);
    tile_.slice = slice;
    if (records || (has_windows && Masked)) reader_.describe(slice, row, scratch_.pixels);
    if (records && !piece_.recounts) writer_.record_pixels(row, scratch_.pixels);
    if (!has_windows) return clear_windows();
    loops_.evaluate({reader_.careful(), slice, row, columns_.centres, moments,
                     has_gradient_ ? writer_.slope_weights(row, scratch_.pixels) : nullptr,
                     piece_.recounts, scratch_.writers.dissimilarity.at},
                    windows);
    if (records) writer_.record_windows(row, scratch_.pixels);
    if (!piece_.recounts) return;
    const Real* mask = scratch_.pixels.mask.at + columns_.index(columns_.counted, columns_.inputs);
    for (int i = 0; i < columns_.counted.count; ++i) coverage_ += Masked ? mask[i] : 1;
  }

  void clear_windows() const {
    WindowLines<Real>& windows = scratch_.windows;
    for (int e = 0; e < columns_.centres.count; ++e)
      windows.at_anchor.at[e] = windows.by_other.at[e] = windows.by_own.at[e] = 0;
    for (int e = 0; searches_ && e < columns_.centres.count; ++e)
      windows.centres.other.at[e] = windows.centres.own.at[e] = 0;
  }

  // The gradients of a run of slices.
  void finish_slices(int first) const {
    Starts slopes;
    rings_.slope_slices.list(first - window_.slices.radius, slopes);
    const bool reads = searches_ || problem_.correlates == 0 || has_both_lows(problem_);
    const Real* gradients = scratch_.gradients.at;
    for (int row = piece_.rows.first; row < end_of(piece_.rows); ++row) {
      loops_.slices.collect(window_.slices, {first, problem_.extents.slices, problem_.border},
                            {slopes, (row - piece_.rows.first) * rings_.slope_row}, rings_.run,
                            piece_.columns.count);
      for (int slice = first; slice < min(first + kRun, end_of(piece_.slices)); ++slice) {
        if (reads) reader_.read(slice, row, piece_.columns, scratch_.voxels);
        SlopeLoops<Real>::to_gradients(rings_.run[slice - first],
                                       reads ? &scratch_.voxels : nullptr, scratch_.gradients.at,
                                       piece_.columns.count);
        tile_.slice = slice;
        reader_.describe(slice, row, scratch_.pixels);
        writer_.store_gradient(image_, row, scratch_.pixels,
                               writer_.l1_weights(row, scratch_.pixels),
                               [gradients](int i) { return gradients[i]; });
      }
    }
  }

  const SsimColumns<Real>& columns_;
  const similarity::Problem<Real>& problem_;
  const similarity::Window<Real>& window_;
  similarity::CpuTile& tile_;  // whose slice the writer takes
  const CpuPiece& piece_;
  VolumeScratch<Real>& scratch_;
  VolumeLoops<Real> loops_;
  Rings<Real> rings_;
  VoxelReader<Real> reader_;
  SsimWriter<Real, Masked> writer_;
  similarity::Image image_;
  bool records_;
  bool has_gradient_;
  bool searches_;
  Span slices_;  // these two are of windows
  Span rows_;
  double coverage_ = 0;  // a recount's sum of the mask
};

template <class Real>
std::size_t scratch_bytes(const similarity::Problem<Real>& problem, const CpuPiece& piece) {
  const Rings<Real> rings(problem, piece, VolumeLoops<Real>::of(problem).moment_fields, nullptr);
  return sizeof(VolumeScratch<Real>) + rings.length * sizeof(Real);
}

template <class Real>
Pair<double> run_piece(const similarity::Problem<Real>& problem, const Buffers& buffers,
                       const CpuPiece& piece, void* memory) {
  VolumeScratch<Real>& scratch = *static_cast<VolumeScratch<Real>*>(memory);
  similarity::CpuTile tile = {piece.plane, 1, 0, piece.rows, piece.columns, 0};
  const SsimColumns<Real> columns = {problem, buffers, tile, scratch.writers};
  columns.prepare_writer();
  for (int e = 0; e < columns.inputs.count; ++e) scratch.pixels.mask.at[e] = 1;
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
