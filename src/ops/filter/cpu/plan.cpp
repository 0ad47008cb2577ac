// Cuts a call into tiles for the CPU's threads.
#include <algorithm>
#include <cstdlib>
#include <vector>

#include "backends/cpu/team.h"
#include "ops/filter/call.h"
#include "ops/filter/cpu/kernels.h"

namespace halofuse::filter {
namespace {

// Interleaved channels are filtered together, as one flat row.
int channels_together(const Problem& problem) {
  if (is_tall(problem.down) || std::abs(problem.input.channel) >= std::abs(problem.input.column))
    return 1;
  int channels = 16;
  while (problem.channels % channels != 0) --channels;
  return channels;
}

// Long rows suit the prefetcher, but the window's rows must stay in L2, and the halo small.
int tile_columns(const Problem& problem, int channels, int element_bytes) {
  constexpr int kRowBytes = 8 << 10;
  constexpr int kWindowBytes = 512 << 10;
  const int bytes = std::min(kRowBytes, kWindowBytes / scratch_lines(problem));
  const int most = std::max(bytes / (element_bytes * channels), 4 * size_of_window(problem.along));
  if (is_tall(problem.down)) {  // Its rows are short, so they should be whole vectors.
    const int step = 256 / element_bytes;
    return std::min(std::max(most / 2 / step, 1) * step, problem.along.outputs);
  }
  return ceil_div(problem.along.outputs, ceil_div(problem.along.outputs, most));
}

template <class Real>
const Real* read_taps(const Axis& axis, Taps<Real>& taps, const uint8_t* buffer) {
  for (int k = 0; taps.source.type != kAbsent && k < size_of_window(axis); ++k)
    taps.values[k] = load_tap<Real>(axis, taps.source, buffer, k);
  const std::vector<Real> forwards = taps.values;
  taps.values.insert(taps.values.end(), forwards.rbegin(), forwards.rend());
  return taps.values.data();
}

template <class Real>
void run_tiles(Call<Real>& call, const Context& context) {
  const Problem& problem = call.problem;
  const int channels = channels_together(problem);
  const int columns = tile_columns(problem, channels, sizeof(Real));
  const int rows = std::max(128, 8 * problem.down.radius);
  const int64_t strips = ceil_div(problem.along.outputs, columns);
  const int64_t bands = ceil_div(problem.down.outputs, rows);
  const int64_t groups = problem.channels / channels;

  // An odd number of cache lines keeps one column of many lines from falling into one cache set.
  constexpr int64_t kLine = 64 / sizeof(Real);
  const int64_t length = int64_t{columns + 2 * problem.along.radius} * channels;
  const CpuJob<Real> job = {problem, call.buffers,
                            read_taps(problem.down, call.down, call.buffers.at[kDownTaps]),
                            read_taps(problem.along, call.along, call.buffers.at[kAlongTaps]),
                            (ceil_div(length, kLine) | 1) * kLine};

  const auto kernel = HF_CHOOSE(context, filter_tile<Real>);
  const double work = static_cast<double>(problem.images * problem.channels) * problem.slices *
                      problem.down.outputs * problem.along.outputs *
                      (4 + problem.down.radius + problem.along.radius);
  cpu::run_tasks(context, "filter_rows", problem.images * groups * problem.slices * bands * strips,
                 work, scratch_lines(problem) * job.pitch * sizeof(Real),
                 [&](int64_t task, void* scratch) {
                   const int column = static_cast<int>(task % strips) * columns;
                   const int row = static_cast<int>(task / strips % bands) * rows;
                   const int64_t plane = task / strips / bands;
                   const int64_t group = plane / problem.slices;
                   const CpuTile tile = {{group / groups, group % groups * channels},
                                         static_cast<int>(plane % problem.slices),
                                         channels,
                                         row,
                                         std::min(rows, problem.down.outputs - row),
                                         column,
                                         std::min(columns, problem.along.outputs - column)};
                   kernel(job, tile, static_cast<Real*>(scratch));
                 });
}

}  // namespace

template <class Real>
void run_on_cpu(Call<Real>& call, const Context& context) {
  // A tall window wants narrow tiles, and a wide one long rows.
  if (!is_tall(call.problem.down) || call.problem.along.radius == 0)
    return run_tiles(call, context);
  Workspace workspace(context);
  auto [down, along] = split_axes(call, workspace, false);
  run_tiles(down, context);
  run_tiles(along, context);
}

template void run_on_cpu(Call<float>&, const Context&);
template void run_on_cpu(Call<double>&, const Context&);

}  // namespace halofuse::filter
