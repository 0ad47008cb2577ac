#include "ops/similarity/volume/gpu/launcher.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <string_view>

#include "ops/similarity/exact/correlation_score.h"
#include "ops/similarity/gpu/launch.h"

namespace halofuse::similarity::volume {
namespace {

struct Naming {
  std::string_view kernel;
  std::string_view header;
  std::string_view walk;
};

constexpr std::array<Naming, 3> kNamings = {{
    {"volume_image", "ops/similarity/volume/gpu/image_walk.h",
     "similarity::volume::ImageWalk<Shape>"},
    {"volume_windows", "ops/similarity/volume/gpu/volume_walk.h",
     "similarity::volume::VolumeWalk<Shape, false>"},
    {"volume_gradients", "ops/similarity/volume/gpu/volume_walk.h",
     "similarity::volume::VolumeWalk<Shape, true>"},
}};

}  // namespace

template <class Real>
Launcher<Real>::Launcher(const Call<Real>& call, Walk walk, bool recounts)
    : call_(call),
      problem_(call.problem),
      limits_(limits_of(call.context)),
      walk_(walk),
      is_tuned_(call.context.device == Device::cuda && !call.context.general_kernels),
      has_extras_(recounts || present(problem_.adjusted) || present(problem_.grad_weight) ||
                  present(problem_.error_map) || problem_.composites != 0) {
  choose_tile();
}

// Spills are dear here, since the loads sweep them out of L1. So a core has sixteen warps only if
// 128 registers hold a column's rows, or a line of slices. Eight warps need longer batches.
template <class Real>
void Launcher<Real>::choose_tile() {
  const Window<Real>& window = problem_.window;
  const int fields = walk_ == kGradients ? 5 : (problem_.correlates != 0 ? 7 : 6);
  const bool is_light = sizeof(Real) == 4 && walk_ != kWholeImage && !searches(problem_) &&
                        problem_.composites == 0 && 2 * window.rows.radius * fields <= 60 &&
                        window.slices.radius <= (walk_ == kGradients ? 5 : 7);
  if (walk_ == kWholeImage) {
    slices_ = 1;
    columns_ = kGroupSize;
  }
  if (is_light) batch_ = 4;

  relays_ = is_tuned_ && is_light && deep_tasks() <= kMostRelayedTasks;
  relays_ = relays_ && shared_bytes() <= limits_.shared_bytes;
  if (relays_) {
    // The first pass's three loops only just fit the instruction cache.
    if (walk_ == kWindows) length_ = std::max(form_of(problem_, window.columns, length_).run, 4);
    return;
  }
  groups_per_core_ = is_light ? 2 : 1;
  const int of_core = limits_.shared_bytes_per_core / groups_per_core_ - 1024;
  const int room = is_tuned_ ? std::min(limits_.shared_bytes, of_core) : kSharedBytes;
  while (batch_ > 1 && shared_bytes() > room) batch_ /= 2;
  while (slices_ > 1 && shared_bytes() > room) slices_ /= 2;
  while (shared_bytes() > room) columns_ -= kWarpSize;
}

template <class Real>
int Launcher<Real>::deep_tasks() const {
  return batch_ * (columns_ + 2 * problem_.window.columns.radius);
}

template <class Real>
int Launcher<Real>::owned_columns() const {
  if (walk_ != kWholeImage) return columns_;
  const int radius = problem_.window.columns.radius;
  const int windows = outputs_of(columns_, radius, length_);
  return has_gradient(problem_) ? outputs_of(windows, radius, length_) : windows;
}

template <class Real>
int Launcher<Real>::shared_bytes() const {
  constexpr int kAlignments = 64;
  const int halo = walk_ == kWholeImage ? 0 : 2 * problem_.window.columns.radius;
  int cells = batch_ * slices_ * (pitch_of(columns_ + halo) + pitch_of(columns_));
  if (relays_) cells *= 2;
  if (relays_ && walk_ == kGradients)
    cells += deep_tasks() * (slices_ + 2 * problem_.window.slices.radius);
  const int later = walk_ == kGradients
                        ? kLaterSlopes
                        : later_moments(problem_.correlates != 0, searches(problem_));
  return cells * (4 + later) * int{sizeof(Real)} + kAlignments;
}

// Each piece costs a warm-up, and a last wave may be half empty. Tiles that are neighbours in depth
// read much in common, which L2 serves only if they are at nearly the same rows. So a share is a
// band of one tile; or a row of tiles; or whatever fills the waves, if that drifts little from one
// tile to the next.
template <class Real>
typename Launcher<Real>::Cut Launcher<Real>::cut(int64_t bundles) const {
  constexpr int kMostDrift = 8;
  constexpr int kMostWaves = 4;
  const Extents& size = problem_.extents;
  const int deep = ceil_div(size.slices, slices_);
  const int across = ceil_div(size.columns, owned_columns());
  const int tiles = deep * across;
  const int batches = ceil_div(size.rows, batch_);
  const int warm_up = ceil_div(2 * problem_.window.rows.radius, batch_);
  const int start_up = relays_ ? 3 : 1;
  const int64_t wave = int64_t{limits_.cores} * groups_per_core_;

  Cut best = {{}, std::numeric_limits<int64_t>::max()};
  const auto consider = [&](int groups, int pieces, int in_tile, bool is_deep_first) {
    const int64_t cost = ceil_div(bundles * groups, wave) *
                         (ceil_div(tiles * in_tile, groups) + pieces * warm_up + start_up);
    if (cost >= best.cost) return;
    best.cost = cost;
    best.pass.is_deep_first = is_deep_first;
    best.pass.tiles_in_line = is_deep_first ? deep : across;
    best.pass.batches = in_tile;
    best.pass.shares = split(tiles * in_tile, groups);
  };
  const int64_t most_bands =
      std::min<int64_t>(batches, ceil_div(kMostWaves * wave, bundles * tiles));
  for (int bands = 1; bands <= most_bands; ++bands)
    consider(tiles * bands, 1, ceil_div(batches, bands) * bands, true);
  consider(deep, across, batches, false);
  for (int waves = 1; waves <= kMostWaves; ++waves) {
    const auto groups = static_cast<int>(waves * wave / bundles);
    if (2 * groups <= tiles) continue;
    const double in_tile = static_cast<double>(groups) / tiles;
    const double drift = std::abs(in_tile - std::round(in_tile)) * batches / in_tile;
    if (deep == 1 || drift <= kMostDrift) consider(groups, 2, batches, true);
  }
  return best;
}

template <class Real>
KernelSpec Launcher<Real>::spec_of(Image image) const {
  const Naming& naming = kNamings[walk_];
  KernelSpec kernel(
      naming.kernel, relays_ ? "ops/similarity/volume/gpu/relay.cuh" : naming.header,
      is_tuned_ ? "cuda::WithDynamicShared<Portable, threads, groups_per_core>" : "Portable");
  kernel.with_real<Real>()
      .knowing("image", +image)
      .knowing("squared", problem_.correlation.squared != 0)
      .knowing("floored", exact::has_floors(problem_.correlation))
      .with("correlates", problem_.correlates != 0)
      .with("gradient", has_gradient(problem_))
      .with("pixel_term", needs_l1(problem_))
      .with("extras", has_extras_)
      .with("maps", problem_.writes_map != 0)
      .with("slices", slices_)
      .with("columns", columns_)
      .with("batch", batch_)
      .with("length", length_)
      .with("threads", threads())
      .with("groups_per_core", groups_per_core_);
  const auto with_axis = [&](const AxisWindow<Real>& axis, int longest_run,
                             const std::array<std::string_view, 3>& names) {
    constexpr std::array kProfiles = {"box", "bell", "peak", "searched"};
    const AxisForm form = form_of(problem_, axis, longest_run);
    kernel.with(names[0], +form.profile, kProfiles[form.profile])
        .with(names[1], axis.radius)
        .with(names[2], form.run);
  };
  with_axis(problem_.window.slices, slices_, {"deep", "deep_radius", "deep_run"});
  with_axis(problem_.window.rows, batch_, {"down", "down_radius", "down_run"});
  with_axis(problem_.window.columns, length_, {"along", "along_radius", "along_run"});
  return knowing_images(kernel, problem_)
      .with_type(
          "Shape",
          "similarity::volume::Shape<Real, struct Known, correlates, gradient, pixel_term, extras, "
          "maps, composites, "
          "similarity::volume::Axis<Real, deep_run, deep, deep_radius>, "
          "similarity::volume::Axis<Real, down_run, down, down_radius>, "
          "similarity::volume::Axis<Real, along_run, along, along_radius>, "
          "slices, columns, batch, length>")
      .with_type("Walk", naming.walk)
      .with_type("Portable", relays_
                                 ? "similarity::volume::Kernel<similarity::volume::Relay<Walk>, 1>"
                                 : "similarity::volume::Kernel<Walk, groups_per_core>");
}

template <class Real>
void Launcher<Real>::launch(Pass<Real> pass, int64_t bundles, Image image) const {
  pass.problem = problem_;
  const int64_t groups = bundles * pass.shares.parts;
  if (!is_tuned_)
    return halofuse::launch(call_.context, spec_of(image), groups, pass, call_.buffers);
  const Grid grid = {groups, threads(), static_cast<std::size_t>(shared_bytes())};
  launch_tuned(call_.context, spec_of(image), grid, pass, call_.buffers);
}

template class Launcher<float>;
template class Launcher<double>;

}  // namespace halofuse::similarity::volume
