// A tile is filtered down its columns first, straight from the image's rows where their dtype and
// strides allow, and then along each line, straight into the result. Only those lines are padded.
#include "ops/filter/cpu/kernels.h"

#include "backends/cpu/rows.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {
namespace {

using filter::kCpuBatch;

// Covers [0, length) with calls of body<T, N>(e), each for N values of T from element e on. The
// caller's rows have no slack, so the last vector overlaps the one before it.
template <class Real, int Widest, class Body>
HF_FUNCTION void sweep(int length, const Body& body) {
  using V = Vec<Real>;
  int e = 0;
  if (length < V::kLanes) {
    for (; e < length; ++e) body.template operator()<Real, 1>(e);
    return;
  }
  for (; e + Widest * V::kLanes <= length; e += Widest * V::kLanes) {
    body.template operator()<V, Widest>(e);
  }
  for (; e < length; e += V::kLanes) body.template operator()<V, 1>(min(e, length - V::kLanes));
}

// lines[j] = the sum over k of taps[k] * rows[j + k]. A row is never multiplied by a tap of zero
// that only pads the window, which would spread a NaN too far.
template <class Real>
void filter_down(const Real* const* rows, const Real* taps, int size, Real* lines, int64_t pitch,
                 int length) {
  constexpr int kWidest = kVectorBytes == 64 ? 4 : 2;  // half the registers hold sums
  sweep<Real, kWidest>(length, [&]<class T, int N>(int e) {
    constexpr int kStep = Vec<Real>::kLanes;
    T sums[kCpuBatch][N];
    HF_UNROLL
    for (int i = 0; i < kCpuBatch * N; ++i) sums[i / N][i % N] = Real(0);
    const auto add_row = [&](int k, auto reaches) {
      T values[N];
      HF_UNROLL
      for (int i = 0; i < N; ++i) values[i] = load_as<T>(rows[k] + e + i * kStep);
      HF_UNROLL
      for (int j = 0; j < kCpuBatch; ++j) {
        if (!reaches(j)) continue;
        const T tap = taps[k - j];
        HF_UNROLL
        for (int i = 0; i < N; ++i) sums[j][i] += tap * values[i];
      }
    };
    int k = 0;
    HF_UNROLL
    for (; k < kCpuBatch - 1; ++k) add_row(k, [&](int j) { return within(k - j, size); });
    for (; k < size; ++k) add_row(k, [](int) { return true; });
    for (; k < size + kCpuBatch - 1; ++k) add_row(k, [&](int j) { return k - j < size; });
    HF_UNROLL
    for (int i = 0; i < kCpuBatch * N; ++i) {
      store_as(lines + i / N * pitch + e + i % N * kStep, sums[i / N][i % N]);
    }
  });
}

// out[e] = the sum over k of taps[k] * line[e + k * step]. This loop reads only from cache, so it
// is the time to fetch `ahead`, a row that the next batch will need.
template <class Real>
void filter_along(const Real* line, int step, const Real* taps, int size, Real* out, int length,
                  const Real* ahead) {
  sweep<Real, 8>(length, [&]<class T, int N>(int e) {
    constexpr int kStep = Vec<Real>::kLanes;
    HF_UNROLL
    for (int i = 0; i < N * kStep; i += 64 / sizeof(Real)) prefetch(ahead + e + i);
    T sums[N];
    HF_UNROLL
    for (int i = 0; i < N; ++i) sums[i] = Real(0);
    const Real* window = line + e;
    for (int k = 0; k < size; ++k, window += step) {
      const T tap = taps[k];
      HF_UNROLL
      for (int i = 0; i < N; ++i) sums[i] += tap * load_as<T>(window + i * kStep);
    }
    HF_UNROLL
    for (int i = 0; i < N; ++i) store_as(out + e + i * kStep, sums[i]);
  });
}

template <class Real>
void add(const Real* terms, int length, Real* __restrict sums) {
  for (int e = 0; e < length; ++e) sums[e] += terms[e];
}

// The adjoint of reflection adds the input's mirror image about each edge, filtered with the taps
// turned round. This is the part of that sum which a span of outputs on one side (0 or 1) has.
struct Mirror {
  int first_tap;
  int taps;
  int edge;
  int inward;
  int first_position;  // in the padded input, under the first output's first tap

  Mirror(const filter::Axis& axis, int side, filter::Span span)
      : first_tap(side == 0 ? 0 : axis.radius + axis.inputs - span.end),
        taps(side == 0 ? axis.radius - span.first + 1 : size_of_window(axis) - first_tap),
        edge(side == 0 ? 0 : axis.inputs - 1),
        inward(side == 0 ? 1 : -1),
        first_position(span.first + first_tap - axis.radius) {}

  // The input that stands k positions further on, or -1 where the mirror image does not reach.
  int input(int k) const {
    const int distance = (edge - first_position - k) * inward;
    return distance < 0 ? -1 : edge + inward * distance;
  }
};

template <class Real>
class TileFilter {
 public:
  TileFilter(const filter::CpuJob<Real>& job, const filter::CpuTile& tile, Real* scratch)
      : job_(job),
        down_(job.problem.down),
        along_(job.problem.along),
        tile_(tile),
        origin_(tile.first_column - along_.before),
        first_(max(origin_, 0)),
        end_(min(origin_ + tile.columns + 2 * along_.radius, along_.inputs)),
        length_((end_ - first_) * tile.channels),
        input_(job.buffers.at[filter::kInput], job.problem.input, tile.plane, tile.slice, first_,
               end_ - first_, tile.channels),
        output_(job.buffers.at[filter::kOutput], job.problem.output, tile.plane, tile.slice,
                tile.first_column, tile.columns, tile.channels),
        lines_(scratch),
        zeros_(lines_ + kCpuBatch * job.pitch),
        spare_(zeros_ + job.pitch),
        folds_(spare_ + job.pitch),
        ring_(folds_ + kCpuBatch * job.pitch) {
    for (int e = 0; e < length_; ++e) zeros_[e] = 0;
  }

  void run() {
    const int halo = 2 * down_.radius;
    for (int k = 0; k < halo; ++k) rows_[k] = fetch(k);
    for (int row = 0; row < tile_.rows; row += kCpuBatch) {
      for (int k = halo; k < halo + kCpuBatch; ++k) rows_[k] = fetch(row + k);
      filter_down(rows_, job_.down_taps, halo + 1, pixel(lines_, first_), job_.pitch, length_);
      fold_down(tile_.first_row + row);
      for (int j = 0; j < min(kCpuBatch, tile_.rows - row); ++j) {
        finish_line(lines_ + j * job_.pitch, tile_.first_row + row + j);
      }
      for (int k = 0; k < halo; ++k) rows_[k] = rows_[k + kCpuBatch];
    }
  }

 private:
  // Where a line holds a column of the padded input.
  Real* pixel(Real* line, int column) const { return line + (column - origin_) * tile_.channels; }

  // Row k of the padded input, counted from the tile's first.
  const Real* fetch(int k) const {
    const int row = input_of(down_, tile_.first_row + k);
    if (row < 0) return zeros_;
    Real* slot = ring_ + k % (2 * down_.radius + kCpuBatch) * job_.pitch;
    const Real* values = input_.read(row, slot);
    if (values == slot || !is_tall(down_)) return values;
    // Left in place, a tall window's rows would each need a page, and might share a few cache sets.
    std::memcpy(slot, values, length_ * sizeof(Real));
    return slot;
  }

  void mirror_down(int side, filter::Span span, int first_row) {
    const Mirror mirror(down_, side, span);
    const int rows = span.end - span.first;
    for (int k = 0; k < mirror.taps + kCpuBatch - 1; ++k) {
      const int row = k < mirror.taps + rows - 1 ? mirror.input(k) : -1;
      mirrored_rows_[k] = row < 0 ? zeros_ : rows_[row - first_row + down_.before];
    }
    const Real* taps = job_.down_taps + size_of_window(down_) + mirror.first_tap;
    filter_down(mirrored_rows_, taps, mirror.taps, folds_, job_.pitch, length_);
    for (int j = 0; j < rows; ++j) {
      add(folds_ + j * job_.pitch, length_,
          pixel(lines_ + (span.first + j - first_row) * job_.pitch, first_));
    }
  }

  void fold_down(int first_row) {
    using V = Vec<Real>;
    const auto fold = [&]<class T>(int side, int row, int e) {
      Real* sum = pixel(lines_ + (row - first_row) * job_.pitch, first_) + e;
      const auto read = [&](int i) { return load_as<T>(rows_[i - first_row + down_.before] + e); };
      store_as(sum, load_as<T>(sum) + filter::folded<T>(down_, side, row, job_.down_taps, read));
    };
    for (int side = 0; side < 2; ++side) {
      const filter::Span span = folded_span(down_, side, first_row, kCpuBatch);
      if (down_.folds == kReflect && span.first < span.end) {
        mirror_down(side, span, first_row);
        continue;
      }
      for (int row = span.first; row < span.end; ++row) {
        int e = 0;
        for (; e + V::kLanes <= length_; e += V::kLanes) fold.template operator()<V>(side, row, e);
        for (; e < length_; ++e) fold.template operator()<Real>(side, row, e);
      }
    }
  }

  void pad(Real* line, int first, int end) const {
    for (int column = first; column < end; ++column) {
      const int source = source_of(column, along_.inputs, along_.reads);
      for (int c = 0; c < tile_.channels; ++c) {
        pixel(line, column)[c] = source < 0 ? Real(0) : pixel(line, source)[c];
      }
    }
  }

  // In blocks, each of which leaves out the taps that do not reach the mirror image from it.
  void mirror_along(int side, filter::Span span, Real* line, Real* out) const {
    constexpr int kBlock = 8 * Vec<Real>::kLanes;
    const int step = tile_.channels;
    const Mirror whole(along_, side, span);
    Real* mirrored = folds_ + job_.pitch;
    for (int k = 0; k < whole.taps + span.end - span.first - 1; ++k) {
      const int column = whole.input(k);
      for (int c = 0; c < step; ++c)
        mirrored[k * step + c] = column < 0 ? Real(0) : pixel(line, column)[c];
    }
    for (int first = span.first; first < span.end; first += kBlock) {
      const int count = min(kBlock, span.end - first);
      const Mirror block(along_, side, {first, first + count});
      filter_along(mirrored + (block.first_position - whole.first_position) * step, step,
                   job_.along_taps + size_of_window(along_) + block.first_tap, block.taps, folds_,
                   count * step, folds_);
      add(folds_, count * step, out + (first - tile_.first_column) * step);
    }
  }

  void fold_along(Real* line, Real* out) const {
    for (int side = 0; side < 2; ++side) {
      const filter::Span span = folded_span(along_, side, tile_.first_column, tile_.columns);
      if (span.end - span.first > Vec<Real>::kLanes) {
        mirror_along(side, span, line, out);
        continue;
      }
      for (int column = span.first; column < span.end; ++column) {
        for (int c = 0; c < tile_.channels; ++c) {
          out[(column - tile_.first_column) * tile_.channels + c] += filter::folded<Real>(
              along_, side, column, job_.along_taps, [&](int i) { return pixel(line, i)[c]; });
        }
      }
    }
  }

  void finish_line(Real* line, int row) const {
    pad(line, origin_, first_);
    pad(line, end_, origin_ + tile_.columns + 2 * along_.radius);
    // An input row's address if it is read in place; otherwise a line that is already in cache.
    const int next = input_of(down_, row + 2 * down_.radius + kCpuBatch);
    const Real* ahead = next < 0 ? line : input_.destination(next, line);
    Real* out = output_.destination(row, spare_);
    filter_along(line, tile_.channels, job_.along_taps, size_of_window(along_), out,
                 tile_.columns * tile_.channels, ahead);
    fold_along(line, out);
    output_.commit(row, out);
  }

  const filter::CpuJob<Real>& job_;
  const filter::Axis& down_;
  const filter::Axis& along_;
  const filter::CpuTile& tile_;
  int origin_;  // the column, perhaps in the padding, at which a line starts
  int first_;   // the columns of a line that are in the image
  int end_;
  int length_;
  Rows<Real> input_;
  Rows<Real> output_;
  Real* lines_;
  Real* zeros_;
  Real* spare_;
  Real* folds_;
  Real* ring_;
  const Real* rows_[filter::kMaxTaps + kCpuBatch - 1];
  const Real* mirrored_rows_[filter::kMaxTaps / 2 + 2 * kCpuBatch];
};

}  // namespace

template <class Real>
void filter_tile(const filter::CpuJob<Real>& job, const filter::CpuTile& tile, Real* scratch) {
  TileFilter<Real>(job, tile, scratch).run();
}

template void filter_tile(const filter::CpuJob<float>&, const filter::CpuTile&, float*);
template void filter_tile(const filter::CpuJob<double>&, const filter::CpuTile&, double*);

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
