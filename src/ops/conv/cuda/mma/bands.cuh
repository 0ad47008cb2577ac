// Slides one plane over another, as products of matrices:
//
//   sums[y][x] = sum over r and c of  window[y + r][x + c] * sliding[r][c]
//
// For one r, that is the window's rows from r on, times a band matrix whose element (u, x) is
// sliding[r][u - x]. The band is never stored: a lane reads its two numbers of a fragment straight
// from the sliding row, or from the zeros around it. Only fragments near the diagonal are
// multiplied.
//
// The band's zeros turn an infinity or a NaN into NaNs all along a row of a fragment. So the
// kernels look for NaNs in their sums, and work out each of those again from its own terms.
#pragma once

#include "ops/conv/cuda/mma/copies.cuh"

namespace halofuse::conv::mma {

using cuda::Accumulator;
using cuda::Fragment;
using cuda::Fragment16x8;

// Through a shuffle, so that the compiler knows that a warp's lanes branch alike on it.
__device__ __forceinline__ int warp_index() {
  return __shfl_sync(~0U, int(threadIdx.x / kWarpSize), 0);
}
__device__ __forceinline__ int lane() { return int(threadIdx.x % kWarpSize); }

// Of this lane's two numbers in a fragment.
__device__ __forceinline__ int lane_row() { return lane() / 4; }
__device__ __forceinline__ int lane_column() { return lane() % 4 * 2; }

// The part that is held of a window which starts at `first`.
struct StoredWindow {
  Size skipped;
  Point first;

  __device__ __forceinline__ explicit StoredWindow(Point at)
      : skipped{skipped_rows(at.row), skipped_columns(at.column)},
        first{at.image, at.row + skipped.rows, at.column + skipped.columns} {}
};

// Reads a window as matrices of 16 rows, which are `Phases` apart in it. With two phases, the
// matrix that starts at row r + 1 serves the odd rows of the sums under sliding row r, and the even
// rows under r + 1. That halves the loads.
template <int Phases>
struct Reader {
  const Planes& planes;
  const uint16_t* shared;
  int zeros;
  int start;
  Size skipped;

  // `Count` segments of the matrix that starts at (row, column).
  template <int Count, bool Transposed = false>
  __device__ __forceinline__ void read(int row, int column, Fragment16x8 (&to)[Count]) const {
    static_assert(Count % 2 == 0 || !Transposed);
    const auto address = addresses(row + lane() % 16 * Phases, column + lane() / 16 * kSegment);
    HF_UNROLL
    for (int s = 0; s + 1 < Count; s += 2) cuda::load_two_matrices<Transposed>(address(s), to + s);
    if constexpr (Count % 2 == 1) cuda::load_matrix(address(Count - 1), to[Count - 1]);
  }

  // For each s, the transpose of segments s and s + 1 of the matrix that starts at `row`. Loading
  // most segments twice takes fewer instructions than copying them into the order that mma needs.
  template <int Count>
  __device__ __forceinline__ void read_overlapping(int row, Fragment16x8 (&to)[Count][2]) const {
    const auto address =
        addresses(row + (lane() / 16 * 8 + lane() % 8) * Phases, lane() / 8 % 2 * kSegment);
    HF_UNROLL
    for (int s = 0; s < Count; ++s) cuda::load_two_matrices<true>(address(s), to[s]);
  }

  // Where the s-th segment from (row, column) is. What is not held reads as zero.
  __device__ __forceinline__ auto addresses(int row, int column) const {
    row -= skipped.rows;
    column -= skipped.columns;
    const int cell = start + column + row * planes.pitch + (row >> Phases / 2) * planes.skew;
    const uint16_t* zero = shared + (zeros | (cell & (kBankCycle - 1)));  // in the same banks
    const uint16_t* first = within(row, planes.size.rows) ? shared + cell : zero;
    return [=, columns = planes.size.columns](int s) {
      // NOLINTNEXTLINE(*-widening-of-*)
      return (within(column + s * kSegment, columns) ? first : zero) + s * kSegment;
    };
  }
};

// A sliding plane. Its bands take it to start with `slack` more columns, of zeros.
struct Bands {
  const uint16_t* plane;
  int pitch;
  Size size;
  int slack;
};

// 16 * Phases rows by 8 * Segments columns of sums, in the registers of one warp.
template <class Format, int Phases, int Segments>
class Patch {
 public:
  __device__ __forceinline__ explicit Patch(float value = 0) {
    HF_UNROLL
    for (int i = 0; i < 4 * Phases * Segments; ++i)
      sums_[i / 4 / Segments][i / 4 % Segments][i % 4] = value;
  }

  // Segment s of the sums takes segment s + f of the window by fragment f of a band. Fragments that
  // would meet only padding are left out, and the others go in runs of two to five.
  __device__ __forceinline__ void add(const Reader<Phases>& window, const Bands& bands) {
    const int skipped = window.skipped.columns / kSegment;
    const int reach = ceil_div(bands.slack + bands.size.columns + kSegment - 1, kSegment);
    const int end = max(2, min(reach, skipped + window.planes.size.columns / kSegment));
    int first = min(max(0, skipped - Segments + 1), end - 2);
    HF_NO_UNROLL
    do {
      const int count = end - first > 5 ? 4 : end - first;
      switch (count) {
        case 2: sweep<2>(window, bands, first); break;
        case 3: sweep<3>(window, bands, first); break;
        case 4: sweep<4>(window, bands, first); break;
        default: sweep<5>(window, bands, first);
      }
      first += count;
    } while (first < end);
  }

  // Calls visit(row, pairs) for each row in which this lane has sums. `pairs[s]` are those of
  // segment s, from `lane_column()` on.
  template <class Visit>
  __device__ __forceinline__ void for_each_row(const Visit& visit) const {
    HF_UNROLL
    for (int half = 0; half < 2; ++half) {
      HF_UNROLL
      for (int p = 0; p < Phases; ++p) {
        float2 pairs[Segments];
        HF_UNROLL
        for (int s = 0; s < Segments; ++s)
          pairs[s] = {sums_[p][s][2 * half], sums_[p][s][2 * half + 1]};
        visit((lane_row() + 8 * half) * Phases + p, pairs);
      }
    }
  }

 private:
  // Adds `Count` fragments of every row's band, from `first` on.
  template <int Count>
  __device__ __forceinline__ void sweep(const Reader<Phases>& window, const Bands& bands,
                                        int first) {
    const int element = first * kSegment - bands.slack + lane_column() - lane_row();
    const uint32_t* words = &as<const uint32_t>(bands.plane) + (element >> 1);
    Fragment band[Phases][Count] = {};  // of rows r, r - 1, ...
#if defined(__CUDA_ARCH__)
    constexpr int kTurn = max(Phases, 2);  // after which `band` is back in the same registers
#pragma unroll kTurn
#endif
    for (int r = 0; r != bands.size.rows + Phases - 1; ++r, words += bands.pitch >> 1) {
      Fragment16x8 rows[Segments + Count - 1];
      window.read(r, first * kSegment, rows);
      HF_UNROLL
      for (int f = 0; f < Count; ++f) {
        HF_UNROLL
        for (int p = Phases - 1; p > 0; --p) band[p][f] = band[p - 1][f];
        // NOLINTNEXTLINE(*-widening-of-*)
        band[0][f] = __funnelshift_r(words[4 * f], words[4 * f + 1], (element & 1) * 16);
      }
      // Two segments that were loaded together are multiplied together, or they would be copied.
      HF_UNROLL
      for (int f = 0; f < Count; ++f) {
        HF_UNROLL
        for (int i = 0; i < Phases * Segments; ++i) {
          const int s = i / Phases;
          const Fragment* of_phase = band[i % Phases];
          if ((s + f) % 2 == 0 && f + 1 < Count) {
            cuda::mma<Format>(sums_[i % Phases][s], rows[s + f], of_phase[f], rows[s + f + 1],
                              of_phase[f + 1]);
          } else if ((s + f) % 2 == 0 || f == 0) {
            cuda::mma<Format>(sums_[i % Phases][s], rows[s + f], of_phase[f]);
          }
        }
      }
    }
  }

  Accumulator sums_[Phases][Segments];
};

}  // namespace halofuse::conv::mma
