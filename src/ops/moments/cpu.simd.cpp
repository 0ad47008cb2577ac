#include "ops/moments/cpu.h"

#include "backends/cpu/pieces.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {

template <class Real>
void moments_pieces(const from_moments::Problem<Real>& problem, const Buffers& buffers,
                    int64_t first, int64_t end) {
  using namespace from_moments;
  alignas(64) Real spare[kFirstGradient][kCpuPiece];
  alignas(64) Real results[kMoments][kCpuPiece];
  for (int64_t index = first; index < end; ++index) {
    const Piece piece = piece_at(problem.walk, index);
    const auto read = [&](int slot) {
      return read_piece(problem.walk, problem.operands[slot], buffers.at[slot], piece, spare[slot]);
    };
    const auto write = [&](int slot, Real* values) {
      write_piece(problem.walk, problem.operands[slot], buffers.at[slot], piece, values);
    };
    const Real* values[kMoments];
    for (int m = 0; m < kMoments; ++m) values[m] = read(m);
    const auto terms = [&, c1 = problem.c1, c2 = problem.c2](int i) {
      return terms_of(values, i, c1, c2);
    };
    const int count = piece.count;
    if (problem.backward == 0) {
      for (int i = 0; i < count; ++i) results[0][i] = ssim_of(terms(i));
      write(kMap, results[0]);
      continue;
    }
    const Real* upstream = read(kMap);
    for (int i = 0; i < count; ++i) gradients_of(terms(i), upstream[i], results, i);
    for (int m = 0; m < kMoments; ++m) write(kFirstGradient + m, results[m]);
  }
}

template void moments_pieces(const from_moments::Problem<float>&, const Buffers&, int64_t, int64_t);
template void moments_pieces(const from_moments::Problem<double>&, const Buffers&, int64_t,
                             int64_t);

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
