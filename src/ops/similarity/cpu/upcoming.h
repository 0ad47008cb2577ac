// The rows that a CPU tile fetches while it filters others, one in each loop along a row.
#pragma once

#include "ops/similarity/cpu/columns.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {

template <class Real>
class SsimUpcoming {
 public:
  // The moments' loops, and then the slopes'.
  static constexpr int kLoops = 4 + 3;

  // As many tensors as there are loops, the commonest first.
  explicit SsimUpcoming(const SsimColumns<Real>& columns) : columns_(columns) {
    const similarity::Problem<Real>& problem = columns.problem;
    const similarity::Compositing<Real>& steps = problem.compositing;
    const Plane own = columns.tile.plane;
    const auto add = [&](similarity::Slot slot, const Layout& layout, Plane plane) {
      if (present(layout) && count_ < kLoops) tensors_[count_++] = {slot, &layout, plane};
    };
    add(similarity::kY, problem.y, own);
    for (int j = 0; j < max(steps.recipe.mixed, 1); ++j)
      add(similarity::kX, problem.x, mixed_plane(steps.recipe, own, j));
    add(similarity::kGradX, problem.grad_x, own);
    add(similarity::kGradY, problem.grad_y, own);
    add(similarity::kAdjusted, problem.adjusted, own);
    add(similarity::kGradAdjusted, problem.grad_adjusted, own);
    add(similarity::kPixelWeight, problem.pixel_weight, own);
    add(similarity::kMask, surveyed_mask(problem), own);
    add(similarity::kMask, steps.mask, own);
    add(similarity::kAlpha, steps.alpha, own);
  }

  // While this row of windows is filtered: the inputs of the next batch, and the gradients of this.
  // Gradients take the last loops, which come just before they are written.
  void at(int row, Upcoming (&rows)[kLoops]) const {
    const similarity::Problem<Real>& problem = columns_.problem;
    for (Upcoming& each : rows) each = {columns_.buffers.at[similarity::kX], 0};
    for (int i = 0, first = 0, last = kLoops - 1; i < count_; ++i) {
      const auto [slot, layout, plane] = tensors_[i];
      const bool is_output = slot == similarity::kGradX || slot == similarity::kGradY ||
                             slot == similarity::kGradAdjusted;
      const similarity::Span span = is_output ? columns_.owned : columns_.loaded;
      const int wanted = is_output ? row - problem.radius : row + problem.radius + kBatch;
      rows[is_output ? last-- : first++] =
          Rows<Real>(columns_.buffers.at[slot], *layout, plane, columns_.tile.slice, span.first,
                     span.count, columns_.step)
              .upcoming(min(max(wanted, 0), problem.extents.rows - 1));
    }
  }

 private:
  struct Tensor {
    similarity::Slot slot;
    const Layout* layout;
    Plane plane;
  };

  const SsimColumns<Real>& columns_;
  Tensor tensors_[kLoops] = {};
  int count_ = 0;
};

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
