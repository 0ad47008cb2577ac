// The CPU kernels of a channelwise pass.
//
// The lanes of a register lie along the channels, where neither a stride nor a dilation disturbs
// them. A tile's window is copied with its padding, so the loops over taps have no edges. A task
// takes each tile through a whole set of channels, and so reads whole cache lines of an
// interleaved image, whatever the width of a register.
#include "ops/conv/cpu/io.h"
#include "ops/conv/cpu/kernels.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {
namespace {

using conv::Axis;
using conv::Channelwise;
using conv::ChannelwiseTiling;
using conv::kCpuBand;
using conv::Phase;
using conv::Size;

// The first place of the source that the positions from `position` on can read.
int window_start(const Axis& axis, int position) {
  const int place = position * axis.stride + axis.start + min((axis.taps - 1) * axis.dilation, 0);
  return place > 0 ? ceil_div(place, axis.spread) : place / axis.spread;
}

template <class Real>
class Task {
 public:
  Task(const Channelwise& pass, const Buffers& buffers, int64_t index, void* scratch)
      : pass_(pass),
        buffers_(buffers),
        tiling_(pass),
        part_(index / tiling_.sets),
        channel_(index % tiling_.sets * ChannelwiseTiling::kSet),
        channels_(int(min<int64_t>(ChannelwiseTiling::kSet, pass.channels - channel_))),
        taps_(static_cast<Real*>(scratch)),
        tile_(taps_ + tiling_.tap_cells),
        window_(tile_ + tiling_.tile.rows * tiling_.tile.columns * kLanes) {}

  void filter() const {
    for (int first = 0; first < channels_; first += kLanes) {
      load(kernels(first), pass_.factors, conv::kFactors, {pass_.rows.taps, pass_.columns.taps});
      // A bias that is absent is an image with nothing inside.
      load(constants(first), pass_.biases, conv::kTargetBiases, {present(pass_.biases), 1});
    }
    for_each_tile([&](const Block& tile, const Block& window, int first) {
      const Real* taps = kernels(first).cells;
      const V bias = V::load(constants(first).cells);
      const Size size = inside(tile);
      for (int column = 0; column < min(pass_.columns.spread, size.columns); ++column) {
        const Phase across = phase_at(pass_.columns, tile.column + column);
        for (int row = 0; row < min(pass_.rows.spread, size.rows); ++row) {
          filter_phase(tile, window, phase_at(pass_.rows, tile.row + row), across, taps, bias);
        }
      }
      conv_io::store_block(tile, {pass_.target, 0}, buffers_.at[conv::kTarget], target_size());
    });
  }

  void correlate() const {
    std::memset(taps_, 0, sizeof(Real) * tiling_.tap_cells);
    for_each_tile([&](const Block& tile, const Block& window, int first) {
      load(tile, pass_.target, conv::kTarget, target_size());
      Real* sums = kernels(first).cells;
      for (int i = 0; i < pass_.rows.taps; ++i) {
        for (int j = 0; j < pass_.columns.taps; ++j, sums += kLanes) {
          const Real* source = window.cells + i * pass_.rows.dilation * window.pitch +
                               j * pass_.columns.dilation * kLanes;
          add_over_tile(tile, sums, [&](int row, int column, V upstream) {
            return upstream * V::load(source + int64_t{row} * pass_.rows.stride * window.pitch +
                                      int64_t{column} * pass_.columns.stride * kLanes);
          });
        }
      }
      add_over_tile(tile, sums, [](int, int, V upstream) { return upstream; });
    });

    Real* out = buffer_of<Real>(buffers_, conv::kPartSums) + part_ * part_size(pass_);
    const int64_t taps = tap_count(pass_);
    for (int c = 0; c < channels_; ++c) {
      const Real* sums = kernels(c - c % kLanes).cells + c % kLanes;
      for (int64_t tap = 0; tap < taps; ++tap)
        out[(channel_ + c) * taps + tap] = sums[tap * kLanes];
      out[start_of_totals(pass_) + channel_ + c] = sums[taps * kLanes];
    }
  }

 private:
  using V = Vec<Real>;
  using Block = conv_io::Block<Real>;
  static constexpr int kLanes = V::kLanes;

  // A register's worth of the set's channels, from `first` on.
  Block block(int64_t image, int first, Size corner, Size size, Real* cells) const {
    return {{image, channel_ + first},
            min(kLanes, channels_ - first),
            corner.rows,
            corner.columns,
            size,
            cells,
            size.columns * kLanes,
            kLanes};
  }

  // The channels' taps, or their sums. After them comes one more register: the biases, or totals.
  Block kernels(int first) const {
    return block(0, first, {}, {pass_.rows.taps, pass_.columns.taps},
                 taps_ + first * (tap_count(pass_) + 1));
  }

  Block constants(int first) const {
    return block(0, first, {}, {1, 1}, kernels(first).cells + tap_count(pass_) * kLanes);
  }

  Size target_size() const { return {pass_.rows.size, pass_.columns.size}; }

  Size inside(const Block& tile) const {
    return {min(tile.size.rows, pass_.rows.size - tile.row),
            min(tile.size.columns, pass_.columns.size - tile.column)};
  }

  void load(const Block& block, const Layout& layout, int slot, Size image) const {
    conv_io::load_block(block, {layout, 0}, buffers_.at[slot], image);
  }

  // Loads the window of each of the part's tiles, and calls body(tile, window, first channel).
  template <class Body>
  HF_FUNCTION void for_each_tile(const Body& body) const {
    const int64_t end = (part_ + 1) * tiling_.tiles / pass_.parts;
    for (int64_t index = part_ * tiling_.tiles / pass_.parts; index < end; ++index) {
      const int64_t line = index / tiling_.count.columns;
      const int64_t image = line / tiling_.count.rows;
      const Size corner = {int(line % tiling_.count.rows) * tiling_.tile.rows,
                           int(index % tiling_.count.columns) * tiling_.tile.columns};
      const Size start = {window_start(pass_.rows, corner.rows),
                          window_start(pass_.columns, corner.columns)};
      for (int first = 0; first < channels_; first += kLanes) {
        const Block window = block(image, first, start, tiling_.window, window_);
        load(window, pass_.source, conv::kSource,
             {pass_.rows.source_size, pass_.columns.source_size});
        body(block(image, first, corner, tiling_.tile, tile_), window, first);
      }
    }
  }

  // The positions of a tile that share these phases, a band of one row at a time.
  void filter_phase(const Block& tile, const Block& window, Phase down, Phase across,
                    const Real* taps, V bias) const {
    const Axis rows = pass_.rows;
    const Axis columns = pass_.columns;
    const Size size = inside(tile);
    const int64_t source_step = int64_t{columns.stride} * kLanes;
    const int64_t target_step = int64_t{columns.spread} * kLanes;
    const int64_t pitch = window.pitch;
    for (int row = down.position - tile.row, top = down.source - window.row; row < size.rows;
         row += rows.spread, top += rows.stride) {
      for (int column = across.position - tile.column, left = across.source - window.column;
           column < size.columns;
           column += kCpuBand * columns.spread, left += kCpuBand * columns.stride) {
        V sums[kCpuBand];
        HF_UNROLL
        for (V& sum : sums) sum = bias;
        for (int i = 0; i < down.taps; ++i) {
          const int tap_row = (down.first_tap + i * rows.tap_step) * columns.taps;
          for (int j = 0; j < across.taps; ++j) {
            const int tap = tap_row + across.first_tap + j * columns.tap_step;
            const V factor = V::load(taps + tap * kLanes);
            const Real* source = window.cells + (top + i * rows.source_step) * pitch +
                                 (left + j * columns.source_step) * kLanes;
            HF_UNROLL
            for (int k = 0; k < kCpuBand; ++k)
              sums[k] += factor * V::load(source + k * source_step);
          }
        }
        Real* target = tile.cells + row * tile.pitch + column * kLanes;
        HF_UNROLL
        for (int k = 0; k < kCpuBand; ++k) sums[k].store(target + k * target_step);
      }
    }
  }

  // Adds term(row, column, the tile's register there) over the tile to the register at `total`.
  template <class Term>
  HF_FUNCTION void add_over_tile(const Block& tile, Real* total, const Term& term) const {
    const Size size = inside(tile);
    V sums[kCpuBand] = {};
    for (int row = 0; row < size.rows; ++row) {
      for (int column = 0; column < size.columns; column += kCpuBand) {
        const Real* upstream = tile.cells + row * tile.pitch + column * kLanes;
        HF_UNROLL
        for (int k = 0; k < kCpuBand; ++k) {
          sums[k] += term(row, column + k, V::load(upstream + k * kLanes));
        }
      }
    }
    HF_UNROLL
    for (int k = 1; k < kCpuBand; ++k) sums[0] += sums[k];
    (V::load(total) + sums[0]).store(total);
  }

  const Channelwise& pass_;
  const Buffers& buffers_;
  ChannelwiseTiling tiling_;
  int64_t part_;
  int64_t channel_;
  int channels_;
  Real* taps_;
  Real* tile_;
  Real* window_;
};

}  // namespace

template <class Real>
void filter_channels(const Channelwise& pass, const Buffers& buffers, int64_t task, void* scratch) {
  Task<Real>(pass, buffers, task, scratch).filter();
}

template <class Real>
void correlate_channels(const Channelwise& pass, const Buffers& buffers, int64_t task,
                        void* scratch) {
  Task<Real>(pass, buffers, task, scratch).correlate();
}

template void filter_channels<float>(const Channelwise&, const Buffers&, int64_t, void*);
template void filter_channels<double>(const Channelwise&, const Buffers&, int64_t, void*);
template void correlate_channels<float>(const Channelwise&, const Buffers&, int64_t, void*);
template void correlate_channels<double>(const Channelwise&, const Buffers&, int64_t, void*);

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
