#include "units/survey.h"

#include <algorithm>
#include <array>
#include <vector>

#include "backends/cpu/team.h"
#include "backends/gpu.h"
#include "core/workspace.h"

namespace halofuse::units {
namespace {

template <class Real>
struct Tallies {
  Tally<Real> of[2] = {};
};

template <class Real>
void add(Levels& levels, const Tally<Real>& tally) {
  if (tally.count == 0) return;
  levels = {std::min<double>(levels.least, tally.least), std::max<double>(levels.most, tally.most),
            levels.sum + tally.sum, levels.count + tally.count};
}

template <class Real>
Survey total_of(const std::vector<Tallies<Real>>& parts) {
  Survey survey;
  for (const Tallies<Real>& part : parts) {
    add(survey.x, part.of[0]);
    add(survey.y, part.of[1]);
  }
  return survey;
}

Survey survey_on_cpu(const Images& images, const Buffers& buffers, const Context& context) {
  const int64_t lines = line_count(images.extents);
  const int64_t tasks = std::min<int64_t>(lines, 64);
  const double work = 40.0 * static_cast<double>(lines) * images.extents.columns;
  std::vector<Tallies<double>> parts(tasks);
  cpu::run_tasks(context, "units_tally", tasks, work, 0, [&](int64_t task, void*) {
    Tallies<double> part;
    for (int64_t line = lines * task / tasks; line < lines * (task + 1) / tasks; ++line) {
      count_line(images, {images.x.type, images.y.type, images.mask.type}, buffers, line, 0, 1,
                 part.of);
    }
    parts[task] = part;
  });
  return total_of(parts);
}

template <class Real>
Survey survey_on_gpu(const Images& images, Buffers buffers, const Context& context) {
  Workspace workspace(context);
  buffers.at[kTallies] = workspace.take<Tallies<Real>>(kTallyThreads);
  launch(context,
         KernelSpec("units_tally", "units/tally.h", "units::TallyKernel<Real, Known>")
             .with_real<Real>()
             .knowing("x", images.x.type)
             .knowing("y", images.y.type)
             .knowing("mask", images.mask.type),
         kTallyGroups, images, buffers);
  std::vector<Tallies<Real>> parts(kTallyThreads);
  read_back(context, buffers.at[kTallies], parts.data(), parts.size() * sizeof(parts[0]));
  return total_of(parts);
}

struct Point {
  Plane plane;
  int slice;
  int row;
  int column;
};

// The grid is a Kronecker sequence: along each axis, multiples of the root of another prime, modulo
// 1. Any first part of it is spread evenly, and no stripes in an image fall between its points.
Point grid_point(const Extents& extents, int index) {
  const auto along = [index]<class Size>(Size size, double root) {
    const double turns = (index + 1) * root;
    return static_cast<Size>((turns - static_cast<int>(turns)) * static_cast<double>(size));
  };
  return {{along(extents.images, 3.3166247904), along(extents.channels, 2.6457513111)},
          along(extents.slices, 2.2360679775),
          along(extents.rows, 1.7320508076),
          along(extents.columns, 1.4142135624)};
}

// Every point misses the cache, so points are read in batches, whose misses overlap.
constexpr int kBatch = 64;
template <class T>
using Batch = std::array<T, kBatch>;

Batch<double> values_at(const Batch<Point>& points, const uint8_t* buffer, const Layout& layout) {
  Batch<int64_t> offsets;
  std::transform(points.begin(), points.end(), offsets.begin(), [&](const Point& at) {
    return offset_of(layout, at.plane, at.slice, at.row, at.column);
  });
  Batch<double> values;
  std::transform(offsets.begin(), offsets.end(), values.begin(),
                 [&](int64_t offset) { return load<double>(buffer, layout.type, offset); });
  return values;
}

}  // namespace

// It ends once it has met enough pixels that tell anything, which black and hidden ones do not.
Survey survey_grid(const Images& images, const Buffers& buffers) {
  constexpr int kEnough = 256;
  constexpr int64_t kMostPoints = 2048;
  const int64_t count = std::min(kMostPoints, line_count(images.extents) * images.extents.columns);
  const bool is_masked = present(images.mask);
  Tallies<double> tallies;
  for (int first = 0, telling = 0; first < count && telling < kEnough; first += kBatch) {
    Batch<Point> points;
    for (int i = 0; i < kBatch; ++i) points[i] = grid_point(images.extents, first + i);
    const auto x = values_at(points, buffers.at[kX], images.x);
    const auto y = values_at(points, buffers.at[kY], images.y);
    const auto mask =
        is_masked ? values_at(points, buffers.at[kMask], images.mask) : Batch<double>{};
    for (int i = 0; i < kBatch; ++i) {
      if (is_masked && mask[i] == 0) continue;
      count_in(tallies.of[0], x[i]);
      count_in(tallies.of[1], y[i]);
      telling += x[i] != 0 || y[i] != 0 ? 1 : 0;
    }
  }
  return total_of<double>({tallies});
}

Survey survey_all(const Images& images, const Buffers& buffers, const Context& context) {
  Context unlisted = context;  // An explanation is of what every such call runs.
  unlisted.explanation = nullptr;
  if (context.device == Device::cpu) return survey_on_cpu(images, buffers, unlisted);
  const bool is_double =
      images.x.type == kFloat64 || images.y.type == kFloat64 || images.mask.type == kFloat64;
  return is_double ? survey_on_gpu<double>(images, buffers, unlisted)
                   : survey_on_gpu<float>(images, buffers, unlisted);
}

}  // namespace halofuse::units
