// The rows that a piece of a volume fetches while it evaluates others.
#pragma once

#include "ops/similarity/cpu/columns.h"
#include "ops/similarity/volume/cpu/kernel.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {

struct UpcomingRows {
  static constexpr int kCount = 4;

  Upcoming rows[kCount];
};

// Of the images and the mask, which the next run reads; and of the gradient, which this one writes.
template <class Real>
class VolumeUpcoming {
 public:
  VolumeUpcoming(const SsimColumns<Real>& columns, similarity::Image image)
      : size_(columns.problem.extents) {
    const similarity::Problem<Real>& problem = columns.problem;
    const int deep = problem.window.slices.radius;
    const int down = problem.window.rows.radius;
    const auto tensor = [&](similarity::Slot slot, const Layout& layout, bool is_input) -> Tensor {
      if (!present(layout)) return {{columns.buffers.at[similarity::kX], 0}, &layout, 0, 0};
      const Upcoming first =
          columns.rows_of(slot, layout, 0, is_input ? columns.loaded : columns.owned).upcoming(0);
      if (!is_input) return {first, &layout, -deep, -down};
      constexpr int kRun = similarity::volume::kCpuRun;
      return {first, &layout, deep + (down == 0 ? kRun : 0), down == 0 ? 0 : down + kRun};
    };
    tensors_[0] = tensor(similarity::kX, problem.x, true);
    tensors_[1] = tensor(similarity::kY, problem.y, true);
    tensors_[2] = tensor(similarity::kMask, surveyed_mask(problem), true);
    tensors_[3] = tensor(gradient_slot(image), gradient_layout(problem, image), false);
  }

  // For this row of windows.
  HF_FUNCTION UpcomingRows at(int slice, int row) const {
    UpcomingRows found;
    for (int i = 0; i < UpcomingRows::kCount; ++i) {
      const auto& [origin, layout, deep, down] = tensors_[i];
      const int64_t offset = min(max(slice + deep, 0), size_.slices - 1) * layout->slice +
                             min(max(row + down, 0), size_.rows - 1) * layout->row;
      found.rows[i] = {origin.first + offset * origin.element_bytes, origin.element_bytes};
    }
    return found;
  }

 private:
  struct Tensor {
    Upcoming origin;  // its first row
    const Layout* layout;
    int deep;  // these two are from the row of windows to the one to fetch
    int down;
  };

  const Extents& size_;
  Tensor tensors_[UpcomingRows::kCount];
};

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
