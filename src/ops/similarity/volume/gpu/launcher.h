// Chooses the tile for one walk of a call, shares the tiles out, and launches the walk's kernel.
#pragma once

#include <cstdint>

#include "backends/gpu.h"
#include "ops/similarity/call.h"
#include "ops/similarity/volume/gpu/shape.h"

namespace halofuse::similarity::volume {

enum Walk : int32_t { kWholeImage, kWindows, kGradients };

template <class Real>
class Launcher {
 public:
  Launcher(const Call<Real>& call, Walk walk, bool recounts);

  // How a round of so many bundles is shared out, and how long it then takes, in batches.
  struct Cut {
    Pass<Real> pass;
    int64_t cost;
  };
  Cut cut(int64_t bundles) const;

  void launch(Pass<Real> pass, int64_t bundles, Image image) const;

 private:
  void choose_tile();
  int deep_tasks() const;
  int owned_columns() const;
  int shared_bytes() const;
  int threads() const { return relays_ ? kRelayThreads : kGroupSize; }
  KernelSpec spec_of(Image image) const;

  const Call<Real>& call_;
  const Problem<Real>& problem_;
  GpuLimits limits_;
  Walk walk_;
  bool is_tuned_;
  bool has_extras_;
  bool relays_ = false;
  int groups_per_core_ = 1;

  // As in Shape.
  int slices_ = 8;
  int columns_ = kGroupSize / 8;
  int batch_ = 8;
  int length_ = 8;
};

}  // namespace halofuse::similarity::volume
