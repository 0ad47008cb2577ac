// The filters of a CPU tile: loops over whole vectors, which know nothing of images.
//
// Each loop has one job and one field. With sixteen registers anything more spills, and a body that
// filters and then evaluates is too long for the processor to overlap one round with the next.
#pragma once

#include <cstddef>
#include <type_traits>

#include "backends/cpu/rows.h"
#include "ops/similarity/cpu/scratch.h"
#include "ops/similarity/cpu/window.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {

template <class Real, bool Masked>
class SsimFilters {
  using V = Vec<Real>;
  using Scratch = SsimScratch<Real>;
  using Input = typename Scratch::Input;
  using Moments = typename Scratch::Moments;
  using Slopes = typename Scratch::Slopes;

 public:
  // Neighbouring pixels of a channel are `step` elements apart.
  SsimFilters(const similarity::Problem<Real>& problem, const SsimTaps<Real>& taps,
              Scratch& scratch, int step)
      : problem_(problem),
        taps_(taps),
        scratch_(scratch),
        step_(step),
        loops_(loops_for(taps.unrolled_radius)) {}

  // From the rows of a batch and the 2 * radius above them, into scratch.moments.
  void filter_moments_down(const Input* const* rows, int length) const {
    loops_.inputs_down(problem_, taps_.forward, rows, scratch_, length);
  }

  // Row j of scratch.moments, in place. Each field's loop fetches one of four upcoming rows.
  void filter_moments_along(int j, int length, const Upcoming* upcoming) const {
    Line<Real>* fields = scratch_.moments[j].field;
    for (int f = 0; f < moment_count(problem_); ++f) {
      loops_.along(taps_.forward, problem_.radius, step_, fields[f].at, fields[f].at, length,
                   upcoming[min(f, 3)]);
    }
  }

  // From scratch.slopes, likewise with three.
  void filter_slopes_along(Slopes& out, int length, const Upcoming* upcoming) const {
    for (int f = 0; f < slope_count(problem_); ++f) {
      loops_.along(taps_.flipped, problem_.radius, step_, scratch_.slopes.field[f].at,
                   out.field[f].at, length, upcoming[min(f, 2)]);
    }
  }

  // Into scratch.filtered.
  void filter_slopes_down(const Slopes* const* rows, int length) const {
    loops_.slopes_down(taps_.flipped, problem_.radius, rows, slope_count(problem_),
                       scratch_.filtered, length);
  }

 private:
  static int moment_count(const similarity::Problem<Real>& problem) {
    return (Masked ? 5 : 4) + problem.adjusts_luminance;
  }

  template <class Window>
  static void inputs_down(const similarity::Problem<Real>& problem, const Real* taps,
                          const Input* const* rows, Scratch& scratch, int length) {
    const Window window(taps, problem.radius);
    Moments* out = scratch.moments;
    const Real* shifts = scratch.difference_shift.at;
    for (int e = 0; e < length; e += V::kLanes) {
      const auto mask = [&](int k) { return V::load(rows[k]->mask.at + e); };
      const auto moments_of = [&](int moment, int squared, const auto& read) {
        const auto weighted = [&](int k) { return Masked ? mask(k) * read(k) : read(k); };
        window.down(weighted, out, moment, e);
        window.down([&](int k) { return weighted(k) * read(k); }, out, squared, e);
      };
      const V shift = V::load(shifts + e);
      moments_of(similarity::kSum, similarity::kSumSquared,
                 [&](int k) { return V::load(rows[k]->sum.at + e); });
      moments_of(similarity::kDifference, similarity::kDifferenceSquared,
                 [&](int k) { return V::load(rows[k]->difference.at + e) - shift; });
      if constexpr (Masked) window.down(mask, out, similarity::kCoverage, e);
    }
    for (int e = 0; problem.adjusts_luminance != 0 && e < length; e += V::kLanes) {
      const auto weighted = [&](int k) {
        const V difference = V::load(rows[k]->adjusted.at + e);
        return Masked ? V::load(rows[k]->mask.at + e) * difference : difference;
      };
      window.down(weighted, out, moment_count(problem) - 1, e);
    }
  }

  // Only these are compiled for each unrolled window, and not the rest of the tile.
  struct Loops {
    void (*inputs_down)(const similarity::Problem<Real>&, const Real*, const Input* const*,
                        Scratch&, int);
    void (*slopes_down)(const Real*, int, const Slopes* const*, int, Slopes*, int);
    void (*along)(const Real*, int, std::ptrdiff_t, const Real*, Real*, int, Upcoming);
  };

  template <int Radius, class Window = SsimWindow<Real, Radius>>
  static Loops loops_of() {
    return {inputs_down<Window>, Window::template fields_down<Slopes>, Window::along};
  }

  static Loops loops_for(int unrolled_radius) {
    if constexpr (std::is_same_v<Real, float>) {
      if (unrolled_radius == 3) return loops_of<3>();
      if (unrolled_radius == 4) return loops_of<4>();
      if (unrolled_radius == 5) return loops_of<5>();
    }
    return loops_of<0>();
  }

  const similarity::Problem<Real>& problem_;
  const SsimTaps<Real>& taps_;
  Scratch& scratch_;
  int step_;
  Loops loops_;
};

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
