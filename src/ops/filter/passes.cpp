#include "ops/filter/passes.h"

#include <cstdlib>
#include <limits>
#include <utility>

namespace halofuse::filter {
namespace {

template <class Real>
bool changes_nothing(const Side<Real>& side) {
  return side.axis.radius == 0 && side.taps.source.type == kAbsent && side.taps.values[0] == 1;
}

template <class Real>
Side<Real> unfiltered(int32_t size, int64_t from, int64_t to) {
  return {{size, size, 0, 0, kZeros, kZeros}, from, to, {{1}}, nullptr};
}

// How far apart its pixels are. An axis of one pixel counts as the outermost.
template <class Real>
int64_t spacing(const Side<Real>& side) {
  const int64_t stride = std::abs(side.axis.outputs > 1 ? side.to : side.from);
  return stride == 0 ? std::numeric_limits<int64_t>::max() : stride;
}

// Outermost first, since vectors and neighbouring threads run along the last.
template <class Real>
void sort_by_memory(std::array<Side<Real>, 3>& sides) {
  for (const int at : {0, 1, 0}) {
    if (spacing(sides[at]) < spacing(sides[at + 1])) std::swap(sides[at], sides[at + 1]);
  }
}

template <class Real>
bool is_interleaved(const Extent& extent, const Side<Real>& innermost) {
  return extent.size > 1 && std::abs(extent.to) < std::abs(innermost.to);
}

// Kernels share cache lines among channels only, and a batch in Fortran order interleaves images.
void take_images_as_channels(Extent& images, Extent& channels) {
  if (channels.size == 1 || std::abs(images.to) < std::abs(channels.to))
    std::swap(images, channels);
  if (images.from != channels.from * channels.size || images.to != channels.to * channels.size)
    return;
  channels.size *= std::exchange(images.size, 1);
}

// Where neither axis is filtered, the slices' rows may be one long row, which suits every kernel.
template <class Real>
void join_rows(Side<Real>& slices, Side<Real>& along) {
  const int64_t length = along.axis.outputs;
  const int64_t joined = slices.axis.outputs * length;
  if (!changes_nothing(along) || joined > kLongestSide || slices.from != along.from * length ||
      slices.to != along.to * length)
    return;
  along = unfiltered<Real>(static_cast<int32_t>(joined), along.from, along.to);
  slices = unfiltered<Real>(1, 0, 0);
}

// The first side changes nothing.
template <class Real>
void run_pass(Filtering<Real> pass, const Context& context) {
  auto& [slices, down, along] = pass.sides;
  join_rows(slices, along);
  const Layout input = {pass.images.from, pass.channels.from, slices.from,
                        down.from,        along.from,         pass.input.type};
  const Layout output = {pass.images.to, pass.channels.to, slices.to,
                         down.to,        along.to,         pass.output.type};
  Call<Real> call = {{pass.images.size, pass.channels.size, slices.axis.outputs, input, output,
                      down.axis, along.axis},
                     {{pass.input.bytes, pass.output.bytes, down.stored_taps, along.stored_taps}},
                     std::move(down.taps),
                     std::move(along.taps)};
  context.device == Device::cpu ? run_on_cpu(call, context) : run_on_gpu(call, context);
}

template <class Real>
void run_two_passes(const Filtering<Real>& whole, const Context& context) {
  const auto& [outer, middle, inner] = whole.sides;
  // The workspace has the output's order, and no gaps.
  const bool interleaves = is_interleaved(whole.channels, inner);
  const int64_t column = interleaves ? whole.channels.size : 1;
  const int64_t row = column * inner.axis.outputs;
  const int64_t slice = row * middle.axis.outputs;
  const int64_t volume = slice * outer.axis.inputs;
  const int64_t image = interleaves ? volume : volume * whole.channels.size;
  Workspace workspace(context);

  Filtering<Real> first = whole;
  Filtering<Real> second = whole;
  first.output =
      second.input = {workspace.take<Real>(whole.images.size * image), element_for<Real>()};
  first.images.to = second.images.from = image;
  first.channels.to = second.channels.from = interleaves ? 1 : volume;
  first.sides[0] = unfiltered<Real>(outer.axis.inputs, outer.from, slice);
  first.sides[1].to = row;
  first.sides[2].to = column;
  second.sides = {unfiltered<Real>(middle.axis.outputs, row, middle.to), outer,
                  unfiltered<Real>(inner.axis.outputs, column, inner.to)};
  second.sides[1].from = slice;
  run_pass(std::move(first), context);
  run_pass(std::move(second), context);
}

}  // namespace

template <class Real>
void run_passes(Filtering<Real> filtering, const Context& context) {
  auto& sides = filtering.sides;
  sort_by_memory(sides);
  if (is_interleaved(filtering.images, sides[2]))
    take_images_as_channels(filtering.images, filtering.channels);
  if (!changes_nothing(sides[0])) {
    if (!changes_nothing(sides[1])) return run_two_passes(filtering, context);
    std::swap(sides[0], sides[1]);
  }
  run_pass(std::move(filtering), context);
}

template void run_passes(Filtering<float>, const Context&);
template void run_passes(Filtering<double>, const Context&);

}  // namespace halofuse::filter
