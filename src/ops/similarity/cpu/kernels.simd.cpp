// The CPU kernel: value and gradient in one pass, for every option.
//
// A tile streams down its rows a batch at a time, through two rings that stay in cache:
//
//     inputs -> ring -> filter down -> filter along, evaluate -> adjoint along
//            -> ring -> adjoint down -> gradient
//
// Filtering down first means that the input ring holds s and d but not their squares, and its
// oldest rows are just the ones that the gradient needs again.
#include "ops/similarity/cpu/kernels.h"

#include "ops/similarity/cpu/evaluate.h"
#include "ops/similarity/cpu/filters.h"
#include "ops/similarity/cpu/reader.h"
#include "ops/similarity/cpu/upcoming.h"
#include "ops/similarity/cpu/writer.h"
#include "ops/similarity/reduce.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {
namespace {

template <class Real, bool Masked>
class SsimTile {
  using Scratch = SsimScratch<Real>;
  using Input = typename Scratch::Input;
  using Slopes = typename Scratch::Slopes;
  static constexpr int kMostRingRows = similarity::kMaxWindow - 1 + kBatch;

 public:
  explicit SsimTile(const SsimColumns<Real>& columns)
      : columns_(columns),
        problem_(columns.problem),
        tile_(columns.tile),
        scratch_(columns.scratch),
        reader_(columns),
        writer_(columns),
        filters_(problem_, columns.taps, scratch_, tile_.channels),
        evaluator_(columns),
        upcoming_(columns),
        radius_(problem_.radius),
        ring_rows_(Scratch::ring_rows(radius_)),
        slope_count_(has_gradient(problem_) ? slope_count(problem_) : 0) {
    for (int i = 0; i < ring_rows_; ++i) {
      inputs_[i] = scratch_.input_ring() + i;
      slopes_[i] = slope_count_ > 0 ? scratch_.slope_ring(problem_) + i : nullptr;
    }
  }

  // In the batch that starts at centre row c, inputs_[k] is row c - radius + k, and slopes_[k] is
  // row c - 2 * radius + k.
  void run() {
    const int halo = slope_count_ > 0 ? radius_ : 0;
    const int first = tile_.rows.first - halo;
    const int end = tile_.rows.first + tile_.rows.count + halo;
    const int length = columns_.length(columns_.inputs);
    for (int k = 0; k < 2 * radius_; ++k) load(first - radius_ + k, k);
    for (int row = first; row < end; row += kBatch) {
      for (int j = 0; j < kBatch; ++j) load(row + radius_ + j, 2 * radius_ + j);
      filters_.filter_moments_down(inputs_, length);
      for (int j = 0; j < kBatch; ++j) evaluate_row(row + j, j);
      if (slope_count_ > 0) {
        if (row - radius_ + kBatch > tile_.rows.first) finish_rows(row - radius_);
        rotate(slopes_);
      }
      rotate(inputs_);
    }
    writer_.write_sums();
    evaluator_.write_doubts();
  }

 private:
  int owned_length() const { return columns_.length(columns_.owned); }
  bool owns(int row) const { return within(row - tile_.rows.first, tile_.rows.count); }

  template <class Row>
  void rotate(Row* (&ring)[kMostRingRows]) const {
    Row* oldest[kBatch];
    for (int j = 0; j < kBatch; ++j) oldest[j] = ring[j];
    for (int k = 0; k < ring_rows_; ++k)
      ring[k] = k < 2 * radius_ ? ring[k + kBatch] : oldest[k - 2 * radius_];
  }

  void load(int row, int k) {
    reader_.load(row, *inputs_[k]);
    if (owns(row)) writer_.record_pixels(row, *inputs_[k]);
  }

  void evaluate_row(int row, int j) {
    const Input& centre = *inputs_[radius_ + j];
    if (!similarity::is_centre(row, problem_.extents.rows, problem_.margin)) {
      for (int f = 0; f < slope_count_; ++f) {
        std::memset(slopes_[2 * radius_ + j]->field[f].at, 0, owned_length() * sizeof(Real));
      }
      return;
    }
    Upcoming upcoming[SsimUpcoming<Real>::kLoops];
    upcoming_.at(row, upcoming);
    filters_.filter_moments_along(j, columns_.length(columns_.centres), upcoming);
    evaluator_.evaluate(scratch_.moments[j].field,
                        slope_count_ > 0 ? writer_.slope_weights(row, centre) : scratch_.ones.at);
    if (similarity::watches_mean<Real>() && j >= 2 && row >= next_watched_row_) {
      evaluator_.watch(scratch_.moments[j].field, scratch_.moments[j - 2].field,
                       centre.mask.at + columns_.index(columns_.centres, columns_.inputs));
      // A band that it misses counts for more in a short image.
      next_watched_row_ = row + (problem_.extents.rows < 256 ? 2 : 4) * kBatch;
    }
    if (owns(row)) {
      const int first = columns_.index(columns_.counted, columns_.centres);
      writer_.record_windows(row, centre, scratch_.dissimilarity.at + first);
    }
    if (slope_count_ == 0) return;
    Slopes& out = *slopes_[2 * radius_ + j];
    filters_.filter_slopes_along(out, owned_length(), upcoming + 4);
    if (repeats_pixels(problem_.border)) fold_columns(out);
  }

  void finish_rows(int first) {
    filters_.filter_slopes_down(slopes_, owned_length());
    for (int j = 0; j < kBatch; ++j) {
      if (!owns(first + j)) continue;
      fold_row(first + j, j);
      writer_.store_gradients(first + j, *inputs_[j], scratch_.filtered[j]);
    }
  }

  // Calls add(k, weight) for each centre, pixel - radius + k, that sees copies of the pixel.
  template <class Add>
  void for_each_folded_tap(int pixel, int size, const Add& add) const {
    if (!may_be_repeated(pixel, size, radius_, problem_.border)) return;
    for (int k = 0; k <= 2 * radius_; ++k) {
      const Real weight = folded_tap(columns_.taps.forward, radius_, size, problem_.border, pixel,
                                     pixel - radius_ + k);
      if (weight != 0) add(k, weight);
    }
  }

  void fold_columns(Slopes& out) const {
    const int width = problem_.extents.columns;
    const int step = tile_.channels;
    for (int i = 0; i < tile_.columns.count; ++i) {
      const int column = tile_.columns.first + i;
      if (column > radius_ && column < width - 1 - radius_) {
        i += width - 2 - radius_ - column;  // on to the right-hand border
        continue;
      }
      for_each_folded_tap(column, width, [&](int k, Real weight) {
        for (int f = 0; f < slope_count_; ++f) {
          for (int e = i * step; e < (i + 1) * step; ++e) {
            out.field[f].at[e] += weight * scratch_.slopes.field[f].at[e + k * step];
          }
        }
      });
    }
  }

  void fold_row(int row, int j) const {
    const int length = owned_length();
    for_each_folded_tap(row, problem_.extents.rows, [&](int k, Real weight) {
      for (int f = 0; f < slope_count_; ++f) {
        Real* __restrict out = scratch_.filtered[j].field[f].at;
        const Real* in = slopes_[j + k]->field[f].at;
        for (int e = 0; e < length; ++e) out[e] += weight * in[e];
      }
    });
  }

  const SsimColumns<Real>& columns_;
  const similarity::Problem<Real>& problem_;
  const similarity::CpuTile& tile_;
  Scratch& scratch_;
  SsimReader<Real, Masked> reader_;
  SsimWriter<Real, Masked> writer_;
  SsimFilters<Real, Masked> filters_;
  SsimEvaluator<Real, Masked> evaluator_;
  SsimUpcoming<Real> upcoming_;
  int radius_;
  int ring_rows_;
  int slope_count_;
  int next_watched_row_ = problem_.margin + 2;
  Input* inputs_[kMostRingRows];
  Slopes* slopes_[kMostRingRows];
};

template <class Real>
void run_tile(const similarity::Problem<Real>& problem, const Buffers& buffers,
              const similarity::CpuTile& tile, void* memory) {
  const SsimColumns<Real> columns = {problem, buffers, tile,
                                     *static_cast<SsimScratch<Real>*>(memory)};
  columns.prepare_writer();
  columns.prepare_guard();
  if (present(problem.mask)) return SsimTile<Real, true>(columns).run();
  SsimTile<Real, false>(columns).run();
}

template <class Real>
double total_weight(const Real* mask, int count) {
  constexpr int kChains = 16;
  double sums[kChains] = {};
  int i = 0;
  for (; i + kChains <= count; i += kChains) {
    for (int chain = 0; chain < kChains; ++chain) sums[chain] += mask_weight(mask[i + chain]);
  }
  double sum = 0;
  for (; i < count; ++i) sum += mask_weight(mask[i]);
  for (const double part : sums) sum += part;
  return sum;
}

// The CPU's form of SurveyMask.
template <class Real>
void survey_chunk(const similarity::Problem<Real>& problem, const Buffers& buffers,
                  int64_t plane_index, int chunk) {
  const Extents& extents = problem.extents;
  const Plane plane = plane_at(extents, plane_index);
  const int margin = problem.window.columns.margin;
  Pair<double> sums = {0, 0};
  Line<Real> spare;
  for (int slice = 0; slice < extents.slices; ++slice) {
    for (int row = chunk; row < extents.rows; row += problem.survey_chunks) {
      const bool has_centres =
          similarity::is_centre(row, extents.rows, problem.window.rows.margin) &&
          similarity::is_centre(slice, extents.slices, problem.window.slices.margin);
      for (int left = 0; left < extents.columns; left += similarity::kCpuRowLength) {
        const int count = min(similarity::kCpuRowLength, extents.columns - left);
        const Real* mask = Rows<Real>(buffers.at[similarity::kMask], surveyed_mask(problem), plane,
                                      slice, left, count, 1)
                               .read(row, spare.at);
        const int first = min(max(margin - left, 0), count);
        const int end = max(min(extents.columns - margin - left, count), first);
        const double centres = total_weight(mask + first, end - first);
        const double pixels =
            centres + total_weight(mask, first) + total_weight(mask + end, count - end);
        sums = {sums.first + (has_centres ? centres : 0), sums.second + pixels};
      }
    }
  }
  write_survey(problem, buffers, plane_index, chunk,
               {static_cast<Real>(sums.first), static_cast<Real>(sums.second)});
}

}  // namespace

template <class Real>
similarity::CpuKernels<Real> ssim_kernels() {
  return {SsimScratch<Real>::bytes, run_tile<Real>, survey_chunk<Real>};
}

template similarity::CpuKernels<float> ssim_kernels();
template similarity::CpuKernels<double> ssim_kernels();

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
