#include "ops/psnr/cpu.h"

#include "backends/cpu/pieces.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {
namespace {

using namespace peak_ratio;

// One piece at a time. Both arrays are followed by zeros up to a whole vector.
template <class Real>
class Pixels {
 public:
  alignas(64) Real differences[kCpuPiece];
  alignas(64) Real weights[kCpuPiece];

  Pixels(const Problem<Real>& problem, const Buffers& buffers, int64_t unit)
      : problem_(problem),
        buffers_(buffers),
        range_(range_of(problem, buffers, unit)),
        bounds_(bounds_of(problem.clamping, range_)) {}

  void read(const Piece& piece) {
    const int count = piece.count;
    const Real prescale = prescale_of(range_);
    x_ = image(kX, problem_.rescales_x != 0, piece);
    const Real* x = clamped(count);
    const Real* y = image(kY, problem_.rescales_y != 0, piece);
    if (problem_.operands[kMask].type == kAbsent) {
      for (int i = 0; i < count; ++i) differences[i] = (x[i] - y[i]) * prescale;
      for (int i = 0; i < count; ++i) weights[i] = 1;
    } else {
      const Real* mask = image(kMask, false, piece);
      for (int i = 0; i < count; ++i) differences[i] = visible(x[i] - y[i], mask[i]) * prescale;
      for (int i = 0; i < count; ++i) weights[i] = mask_weight(mask[i]);
    }
    for (unsigned i = count; i % Vec<Real>::kLanes != 0; ++i) differences[i] = weights[i] = 0;
  }

  // The gradient of x as it was last read, from that of the clamped x.
  Real* through_clamp(Real* gradient, int count) {
    if (problem_.clamping.kind == kNoClamp) return gradient;
    const Bounds<Real> bounds = bounds_;
    const Real* x = x_;
    for (int i = 0; i < count; ++i) {
      const Real value = gradient[i];
      clamped_[i] = bounds.hold(x[i]) ? value : Real(0);
    }
    return clamped_;
  }

 private:
  const Real* clamped(int count) {
    if (problem_.clamping.kind == kNoClamp) return x_;
    const Bounds<Real> bounds = bounds_;
    const Real* x = x_;
    for (int i = 0; i < count; ++i) clamped_[i] = bounds.clamp(x[i]);
    return clamped_;
  }

  const Real* image(int slot, bool rescales, const Piece& piece) {
    const Operand& operand = problem_.operands[slot];
    Real* spare = spare_[slot];
    const Real* values = read_piece(problem_.walk, operand, buffers_.at[slot], piece, spare);
    if (!rescales) return values;
    const Element type = operand.type;
    const Real range = range_;
    for (int i = 0; i < piece.count; ++i) spare[i] = in_range(type, range, spare[i]);
    return spare;
  }

  const Problem<Real>& problem_;
  const Buffers& buffers_;
  Real range_;
  Bounds<Real> bounds_;
  const Real* x_ = nullptr;
  alignas(64) Real clamped_[kCpuPiece];
  alignas(64) Real spare_[kMask + 1][kCpuPiece];
};

template <class Real>
HF_FUNCTION double sum_lanes(Vec<Real> vector) {
  Real lanes[Vec<Real>::kLanes];
  vector.store(lanes);
  double sum = 0;
  for (const Real lane : lanes) sum += lane;
  return sum;
}

}  // namespace

template <class Real>
void psnr_sum_chunk(const Problem<Real>& problem, const Buffers& buffers, int64_t index) {
  using V = Vec<Real>;
  const Chunk chunk = chunk_at(problem, index);
  Pixels<Real> pixels(problem, buffers, chunk.unit);
  double errors = 0;
  double weights = 0;
  for (int64_t at = chunk.first; at < chunk.end; ++at) {
    const Piece piece = piece_at(problem.walk, at);
    pixels.read(piece);
    V piece_errors = Real(0);
    V piece_weights = Real(0);
    for (int i = 0; i < piece.count; i += V::kLanes) {
      const V difference = V::load(pixels.differences + i);
      const V weight = V::load(pixels.weights + i);
      piece_errors += weight * difference * difference;
      piece_weights += weight;
    }
    errors += sum_lanes(piece_errors);
    weights += sum_lanes(piece_weights);
  }
  buffer_of<Real>(buffers, kPartials)[2 * index] = Real(errors);
  buffer_of<Real>(buffers, kPartials)[2 * index + 1] = Real(weights);
}

template <class Real>
void psnr_chunk_gradient(const Problem<Real>& problem, const Buffers& buffers, int64_t index) {
  const Chunk chunk = chunk_at(problem, index);
  const Real prescale = prescale_of(range_of(problem, buffers, chunk.unit));
  const Pair<Real> slope = slope_of(problem, buffers, chunk.unit, prescale);
  Pixels<Real> pixels(problem, buffers, chunk.unit);
  Real* values = pixels.differences;
  for (int64_t at = chunk.first; at < chunk.end; ++at) {
    const Piece piece = piece_at(problem.walk, at);
    const int count = piece.count;
    pixels.read(piece);
    for (int i = 0; i < count; ++i) {
      values[i] = values[i] * unless_hidden(pixels.weights[i], slope.first) * slope.second;
    }
    write_piece(problem.walk, problem.operands[kGradX], buffers.at[kGradX], piece,
                pixels.through_clamp(values, count));
    for (int i = 0; i < count; ++i) values[i] = -values[i];
    write_piece(problem.walk, problem.operands[kGradY], buffers.at[kGradY], piece, values);
  }
}

template void psnr_sum_chunk(const Problem<float>&, const Buffers&, int64_t);
template void psnr_sum_chunk(const Problem<double>&, const Buffers&, int64_t);
template void psnr_chunk_gradient(const Problem<float>&, const Buffers&, int64_t);
template void psnr_chunk_gradient(const Problem<double>&, const Buffers&, int64_t);

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
