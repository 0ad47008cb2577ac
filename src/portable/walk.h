// A walk over the elements of tensors of one shape, for operators that treat each by itself. It
// goes in pieces: stretches of its innermost axis, which core/walk.h makes as long as it can.
#pragma once

#include "portable/element.h"
#include "portable/group.h"

namespace halofuse {

HF_CONSTEXPR int kWalkRank = 5;

// Axis 0 is the innermost.
struct Walk {
  int64_t sizes[kWalkRank];
  int64_t pieces_along;  // axis 0
  int64_t pieces;
  int32_t rank;
  int32_t piece_length;
};

struct Operand {
  int64_t strides[kWalkRank];
  Element type;
};

struct Piece {
  int64_t start[kWalkRank];
  int count;
};

HF_FUNCTION Piece piece_at(HF_CONSTANT Walk& walk, int64_t index) {
  Piece piece;
  HF_UNROLL
  for (int axis = 0; axis < kWalkRank; ++axis) {
    const int64_t size = axis == 0 ? walk.pieces_along : walk.sizes[axis];
    const int64_t outer = axis + 1 < walk.rank ? index / size : 0;
    piece.start[axis] = index - outer * size;
    index = outer;
  }
  piece.start[0] *= walk.piece_length;
  piece.count = int(min(walk.sizes[0] - piece.start[0], int64_t(walk.piece_length)));
  return piece;
}

HF_FUNCTION int64_t offset_of(HF_CONSTANT Walk& walk, HF_CONSTANT Operand& operand,
                              HF_THREAD const Piece& piece) {
  int64_t offset = 0;
  HF_UNROLL
  for (int axis = 0; axis < kWalkRank; ++axis) {
    if (axis == walk.rank) break;
    offset += piece.start[axis] * operand.strides[axis];
  }
  return offset;
}

// On a GPU, kPieceLanes neighbouring threads share a piece, and each takes N of its elements.
HF_CONSTEXPR int kPieceLanes = 32;
HF_CONSTEXPR int kPiecesInGroup = kGroupSize / kPieceLanes;

template <int N>
struct Fragment {
  Piece piece;
  int lane;
  int count;     // how many of the N exist
  int index[N];  // those that do not, repeat the piece's last
};

template <int N>
HF_FUNCTION Fragment<N> fragment_of(HF_CONSTANT Walk& walk, int64_t piece, int thread_id) {
  Fragment<N> mine;
  mine.piece = piece_at(walk, piece);
  mine.lane = thread_id % kPieceLanes;
  mine.count = ceil_div(mine.piece.count - mine.lane, kPieceLanes);
  HF_UNROLL
  for (int i = 0; i < N; ++i) {
    mine.index[i] = min(mine.lane + i * kPieceLanes, mine.piece.count - 1);
  }
  return mine;
}

template <class Real, int N>
HF_FUNCTION void read_fragment(HF_CONSTANT Walk& walk, HF_CONSTANT Operand& operand,
                               HF_DEVICE const uint8_t* buffer, HF_THREAD const Fragment<N>& mine,
                               HF_THREAD Real (&values)[N]) {
  gather(buffer, operand.type, offset_of(walk, operand, mine.piece), operand.strides[0], mine.index,
         values);
}

// Does nothing for an absent operand.
template <class Real, int N>
HF_FUNCTION void write_fragment(HF_CONSTANT Walk& walk, HF_CONSTANT Operand& operand,
                                HF_DEVICE uint8_t* buffer, HF_THREAD const Fragment<N>& mine,
                                HF_THREAD const Real (&values)[N]) {
  if (operand.type == kAbsent) return;
  const int64_t stride = operand.strides[0];
  scatter(buffer, operand.type, offset_of(walk, operand, mine.piece) + mine.lane * stride,
          kPieceLanes * stride, mine.count, values);
}

}  // namespace halofuse
