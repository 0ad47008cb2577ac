// The CPU kernel of a product.
//
// A tile takes its depth in stretches. For each, it copies what it reads of the source, and then
// multiplies that by one panel of the factors after another. The lanes of a register lie along `m`,
// and the source's numbers are broadcast one by one. So the copy of the source may lie either way
// round, and it lies as the tensor does: it is made of runs, with no transposition.
#include "ops/conv/cpu/io.h"
#include "ops/conv/cpu/kernels.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {
namespace {

using conv::kCpuStretch;
using conv::kCpuStrip;
using conv::Site;
using conv::Stop;

// cells[i] = elements[i * step]. A short run in order goes in blocks, of which the last overlaps
// the one before, since a loop's own remainder would take longer than the rest of it.
template <class Format, int Block, class Real>
HF_FUNCTION void copy_run(const typename Format::Stored* __restrict elements, int64_t step,
                          int count, Real* __restrict cells) {
  if (step != 1 || Block == 1) {
    for (int i = 0; i < count; ++i) cells[i] = Format::template decode<Real>(elements[i * step]);
  } else if (count >= Block) {
    for (int next = 0; next < count; next += Block) {
      const int64_t first = min(next, count - Block);
      Real block[Block];
      for (int i = 0; i < Block; ++i) block[i] = Format::template decode<Real>(elements[first + i]);
      std::memcpy(cells + first, block, sizeof(block));
    }
  } else if constexpr (Block > 1) {
    copy_run<Format, Block / 2>(elements, 1, count, cells);
  }
}

template <class Real>
class Tile {
 public:
  Tile(const conv::Product& product, const Buffers& buffers, int64_t index, void* scratch)
      : product_(product),
        buffers_(buffers),
        tile_(product_tile(product, index)),
        room_(product),
        panel_(static_cast<Real*>(scratch)),
        source_(panel_ + room_.source),
        sums_(panel_ + room_.sums) {}

  void run() {
    for (int a = 0; a < tile_.width; ++a) {
      across_[a] = stop_at(product_.source, product_.across, product_.target, tile_.a + a);
    }
    start_sums();
    for (int64_t first = tile_.depth_begin; first < tile_.depth_end; first += kCpuStretch) {
      const int depth = int(min<int64_t>(kCpuStretch, tile_.depth_end - first));
      for (int d = 0; d < depth; ++d) {
        depth_[d] = stop_at(product_.source, product_.depth, product_.factors, first + d);
      }
      conv_io::with_float_format<Real>(product_.source.type, [&]<class Format>(Format) {
        if (product_.reads_along_depth != 0) {
          copy_source<Format>(product_.depth, first, depth_, depth, across_, tile_.width);
        } else {
          copy_source<Format>(product_.across, tile_.a, across_, tile_.width, depth_, depth);
        }
        for (int m = 0; m < tile_.height; m += kPanel) {
          const int height = min(kPanel, tile_.height - m);
          copy_panel<Format>(m, height, depth);
          multiply<kTallest>(m, height, depth);
        }
      });
    }
    conv_io::with_float_format<Real>(product_.target.type,
                                     [&]<class Format>(Format) { store_sums<Format>(); });
  }

 private:
  using V = Vec<Real>;
  static constexpr int kLanes = V::kLanes;
  // The registers down a panel. With a strip across, their sums fill three quarters of all.
  static constexpr int kTallest = kVectorBytes == 64 ? 4 : 2;
  static constexpr int kPanel = kTallest * kLanes;
  static_assert(kPanel <= conv::kCpuPanel);

  void start_sums() const {
    for (int m = 0; m < tile_.height; m += kLanes) {
      Real biases[kLanes];
      for (int lane = 0; lane < kLanes; ++lane) {
        biases[lane] = conv::bias_at<Real>(product_, buffers_, tile_, m + lane);
      }
      for (int a = 0; a < product_.tile_width; ++a) {
        V::load(biases).store(sums_ + a * room_.sums_pitch + m);
      }
    }
  }

  // Makes a line of the copy for each of `others`, out of the runs of `flat` from index `first` on.
  // A run ends where the innermost axis of `flat` does.
  template <class Format>
  void copy_source(const conv::FlatIndex& flat, int64_t first, const Stop* stops, int count,
                   const Stop* others, int lines) const {
    const bool of_layers = flat.has_layers_last != 0;
    const int64_t period = of_layers ? flat.layers : flat.size.columns;
    const int column_step = of_layers ? 0 : flat.step.columns;
    const int64_t step = of_layers ? flat.source_layer : column_step * product_.source.column;
    const conv::Size size = product_.source_size;
    const auto* source = buffer_of<const typename Format::Stored>(buffers_, conv::kSource);

    for (int start = 0, length = 0; start < count; start += length) {
      length = int(min<int64_t>(period - (first + start) % period, count - start));
      const Site run = stops[start].site;
      Real* cells = source_ + start;
      for (int line = 0; line < lines; ++line, cells += room_.source_pitch) {
        const Site other = others[line].site;
        const int column = run.column + other.column;
        if (!within(run.row + other.row, size.rows) ||
            (of_layers && !within(column, size.columns))) {
          std::memset(cells, 0, sizeof(Real) * length);
          continue;
        }
        int begin = 0;
        int end = length;
        while (begin < end && !within(column + begin * column_step, size.columns)) {
          cells[begin++] = 0;
        }
        while (begin < end && !within(column + (end - 1) * column_step, size.columns)) {
          cells[--end] = 0;
        }
        if (begin == end) continue;
        copy_run<Format, kLanes>(source + (tile_.source + run.offset + other.offset + begin * step),
                                 step, end - begin, cells + begin);
      }
    }
  }

  // The panel is (d, m). What it holds past `height` reaches no sum that is stored.
  template <class Format>
  void copy_panel(int m, int height, int depth) const {
    const int64_t step = product_.factors.m;
    const auto* factors = buffer_of<const typename Format::Stored>(buffers_, conv::kFactors) +
                          (tile_.factors + m * step);
    // A few rows at a time, whose cache lines stay at hand whatever their stride.
    const int rows = step == 1 ? kPanel : 8;
    for (int top = 0; top < height; top += rows) {
      for (int d = 0; d < depth; ++d) {
        copy_run<Format, kLanes>(factors + (top * step + depth_[d].offset), step,
                                 min(rows, height - top), panel_ + d * kPanel + top);
      }
    }
  }

  template <int Registers>
  void multiply(int m, int height, int depth) const {
    if constexpr (Registers > 1) {
      if (height <= (Registers - 1) * kLanes) return multiply<Registers - 1>(m, height, depth);
    }
    const int64_t a_step = product_.reads_along_depth != 0 ? room_.source_pitch : 1;
    const int64_t d_step = product_.reads_along_depth != 0 ? 1 : room_.source_pitch;
    const int64_t pitch = room_.sums_pitch;
    for (int a = 0; a < tile_.width; a += kCpuStrip) {
      V sums[kCpuStrip][Registers] = {};
      const Real* source = source_ + a * a_step;
      for (const Real* row = panel_; row != panel_ + depth * kPanel; row += kPanel) {
        HF_UNROLL
        for (int j = 0; j < kCpuStrip; ++j) {
          const V value = source[j * a_step];
          HF_UNROLL
          for (int i = 0; i < Registers; ++i) sums[j][i] += value * V::load(row + i * kLanes);
        }
        source += d_step;
      }
      Real* totals = sums_ + a * pitch + m;
      HF_UNROLL
      for (int j = 0; j < kCpuStrip; ++j) {
        HF_UNROLL
        for (int i = 0; i < Registers; ++i) {
          Real* total = totals + j * pitch + i * kLanes;
          (V::load(total) + sums[j][i]).store(total);
        }
      }
    }
  }

  template <class Format>
  void store_sums() const {
    auto* target = buffer_of<typename Format::Stored>(buffers_, conv::kTarget) + tile_.target;
    const int64_t step = product_.target.m;
    const int64_t pitch = room_.sums_pitch;
    const int height = tile_.height;
    const int width = tile_.width;
    for (int a = 0; step == 1 && a < width; ++a) {
      auto* __restrict column = target + across_[a].offset;
      for (int m = 0; m < height; ++m) column[m] = Format::encode(sums_[a * pitch + m]);
    }
    for (int m = 0; step != 1 && m < height; ++m) {
      auto* __restrict row = target + m * step;
      for (int a = 0; a < width; ++a) row[across_[a].offset] = Format::encode(sums_[a * pitch + m]);
    }
  }

  const conv::Product& product_;
  const Buffers& buffers_;
  conv::ProductTile tile_;
  conv::ProductScratch room_;
  Real* panel_;
  Real* source_;
  Real* sums_;
  Stop across_[conv::kCpuTileWidth] = {};
  Stop depth_[kCpuStretch] = {};
};

}  // namespace

template <class Real>
void multiply_conv_tile(const conv::Product& product, const Buffers& buffers, int64_t index,
                        void* scratch) {
  Tile<Real>(product, buffers, index, scratch).run();
}

template void multiply_conv_tile<float>(const conv::Product&, const Buffers&, int64_t, void*);
template void multiply_conv_tile<double>(const conv::Product&, const Buffers&, int64_t, void*);

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
