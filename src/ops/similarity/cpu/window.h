// A window's sum over vectors, down the rows of a batch or along one of them.
//
// `Radius` is a constant for the common symmetric windows, and 0 for any other. The constant
// unrolls the taps, which are then UnitTaps. Symmetry halves the registers that they take, and
// along a row it turns half of the multiply-adds into additions, for which many processors have
// units of their own.
#pragma once

#include <cstddef>
#include <type_traits>
#include <utility>

#include "backends/cpu/rows.h"
#include "ops/similarity/cpu/scratch.h"
#include "ops/similarity/unit_taps.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {

// The taps along the rows and columns, and what they multiply a filter along both by.
template <class Real>
struct SsimTaps {
  Real forward[similarity::kMaxWindow];
  Real flipped[similarity::kMaxWindow];
  Real scale = 1;
  Real gain = 1;
  int unrolled_radius = 0;

  explicit SsimTaps(const similarity::Problem<Real>& problem) {
    const int radius = problem.radius;
    for (int k = 0; k <= 2 * radius; ++k)
      flipped[2 * radius - k] = forward[k] = problem.window.rows.taps[k];
    if constexpr (std::is_same_v<Real, float>) {
      if (!is_square_ssim(problem) || radius < 3 || radius > similarity::kMostUnitRadius ||
          !is_symmetric(problem) || !unit_taps_fit(problem))
        return;
      const similarity::UnitTaps unit = unit_taps_of(problem);
      for (int k = 0; k <= 2 * radius; ++k)
        flipped[k] = forward[k] = unit.outer_to_centre[min(k, 2 * radius - k)];
      scale = unit.scale;
      gain = unit.gain;
      unrolled_radius = radius;
    }
  }
};

template <class Real, int Radius>
class SsimWindow {
  using V = Vec<Real>;

 public:
  // A local copy of the taps can stay in registers, because no store can reach it.
  HF_FUNCTION SsimWindow(const Real* taps, int radius) : size_(2 * radius + 1) {
    for (int k = 0; k < (Radius > 0 ? Radius + 1 : size_); ++k) taps_[k] = taps[k];
  }

  // Element e of a field of out[j] = the sum over k of tap k * read(j + k), for a batch of j.
  template <class Read, class Row>
  HF_FUNCTION void down(const Read& read, Row* out, int field, int e) const {
    const int size = Radius > 0 ? 2 * Radius + 1 : size_;
    V sums[kBatch];
    HF_UNROLL
    for (V& sum : sums) sum = Real(-0.0);
    const auto add_row = [&](int k, auto reaches) {
      const V value = read(k);
      HF_UNROLL
      for (int j = 0; j < kBatch; ++j) {
        if (!reaches(j)) continue;
        if (Radius > 0 && k == j) {
          sums[j] = value;
        } else {
          sums[j] += Radius > 0 && k - j == 2 * Radius ? value : tap(k - j) * value;
        }
      }
    };
    if constexpr (Radius > 0) {
      HF_UNROLL
      for (int k = 0; k < 2 * Radius + kBatch; ++k)
        add_row(k, [&](int j) { return j <= k && k - j < size; });
    } else {
      int k = 0;
      HF_UNROLL
      for (; k < kBatch - 1; ++k) add_row(k, [&](int j) { return j <= k && k - j < size; });
      for (; k < size; ++k) add_row(k, [](int) { return true; });
      for (; k < size + kBatch - 1; ++k) add_row(k, [&](int j) { return k - j < size; });
    }
    HF_UNROLL
    for (int j = 0; j < kBatch; ++j) sums[j].store(out[j].field[field].at + e);
  }

  // The first `count` fields of a batch's rows, from those and the 2 * radius above them.
  template <class Row>
  static void fields_down(const Real* taps, int radius, const Row* const* rows, int count, Row* out,
                          int length) {
    const SsimWindow window(taps, radius);
    for (int f = 0; f < count; ++f) {
      for (int e = 0; e < length; e += V::kLanes)
        window.down([&](int k) { return V::load(rows[k]->field[f].at + e); }, out, f, e);
    }
  }

  // out[e] = the sum over k of tap k * in[e + k * step]. `out` may be `in`. This loop reads only
  // from cache, so it is the time to fetch an upcoming row.
  static void along(const Real* taps, int radius, std::ptrdiff_t step, const Real* in, Real* out,
                    int length, Upcoming upcoming) {
    const SsimWindow window(taps, radius);
    const auto sweep = [&](const auto& sum_run) {
      for (int e = 0; e < length; e += kRun * V::kLanes) {
        HF_UNROLL
        for (int i = 0; i < kRun * V::kLanes; i += 64 / sizeof(Real)) upcoming.prefetch(e + i);
        V sums[kRun];
        sum_run(in + e, sums);
        HF_UNROLL
        for (int i = 0; i < kRun; ++i) sums[i].store(out + e + i * V::kLanes);
      }
    };
    const auto sweep_symmetric = [&](const auto& read) {
      sweep([&](const Real* run, V(&sums)[kRun]) {
        HF_UNROLL
        for (int i = 0; i < kRun; ++i) {
          sums[i] = window.sum_symmetric(run + i * V::kLanes, read,
                                         std::make_integer_sequence<int, max(Radius - 1, 0)>{});
        }
      });
    };
    if constexpr (Radius == 0) {
      sweep([&](const Real* run, V(&sums)[kRun]) { window.sum_any(run, step, sums); });
    } else if (step == 1) {
      sweep_symmetric([]<int K>(const Real* first) { return V::template load_past<K>(first); });
    } else {
      sweep_symmetric([step]<int K>(const Real* first) { return V::load(first + K * step); });
    }
  }

 private:
  // Neighbouring vectors that are summed together: they share loads, and hide each other's latency.
  static constexpr int kRun = 4;

  HF_FUNCTION V tap(int k) const { return taps_[Radius > 0 ? min(k, 2 * Radius - k) : k]; }

  HF_FUNCTION void sum_any(const Real* run, std::ptrdiff_t step, V (&sums)[kRun]) const {
    HF_UNROLL
    for (V& sum : sums) sum = Real(-0.0);
    for (int k = 0; k < size_; ++k, run += step) {
      HF_UNROLL
      for (int i = 0; i < kRun; ++i) sums[i] += taps_[k] * V::load(run + i * V::kLanes);
    }
  }

  // `read<K>(first)` is the vector under tap K.
  template <class Read, int... K>
  HF_FUNCTION V sum_symmetric(const Real* first, const Read& read,
                              std::integer_sequence<int, K...>) const {
    const auto pair = [&]<int Tap>() {
      return read.template operator()<Tap>(first) +
             read.template operator()<2 * Radius - Tap>(first);
    };
    V sum = pair.template operator()<0>() + taps_[Radius] * read.template operator()<Radius>(first);
    ((sum += taps_[K + 1] * pair.template operator()<K + 1>()), ...);
    return sum;
  }

  int size_;
  V taps_[Radius > 0 ? Radius + 1 : similarity::kMaxWindow];
};

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
