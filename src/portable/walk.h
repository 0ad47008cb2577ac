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
  // Only on a GPU: see Fragment.
  int32_t lanes;
  int32_t lane_bits;  // log2(lanes)
  int32_t bundle;
  uint32_t bundle_inverse;  // 2^kBundleBits / bundle, rounded up
};

struct Operand {
  int64_t strides[kWalkRank];
  Element type;
  int64_t bundle_stride;
};

struct Piece {
  int64_t start[kWalkRank];
  int count;
};

// `most_axes` bounds the rank, so that a caller who knows it is spared the code of the others.
HF_FUNCTION Piece piece_at(HF_CONSTANT Walk& walk, int64_t index, int most_axes = kWalkRank) {
  Piece piece;
  HF_UNROLL
  for (int axis = 0; axis < kWalkRank; ++axis) {
    const int64_t size = axis == 0 ? walk.pieces_along : walk.sizes[axis];
    const int64_t outer = axis + 1 < most_axes && axis + 1 < walk.rank ? index / size : 0;
    piece.start[axis] = index - outer * size;
    index = outer;
  }
  piece.start[0] *= walk.piece_length;
  piece.count = int(min(walk.sizes[0] - piece.start[0], int64_t(walk.piece_length)));
  return piece;
}

HF_FUNCTION int64_t offset_of(HF_CONSTANT Walk& walk, HF_CONSTANT Operand& operand,
                              HF_THREAD const Piece& piece, int most_axes = kWalkRank) {
  int64_t offset = 0;
  HF_UNROLL
  for (int axis = 0; axis < kWalkRank; ++axis) {
    if (axis == most_axes || (axis > 1 && axis >= walk.rank)) break;
    offset += piece.start[axis] * operand.strides[axis];
  }
  return offset;
}

// On a GPU, `lanes` neighbouring threads share a piece, and each takes N of its elements. An axis
// that is too short to keep them busy, such as three channels, is left out of the walk and taken
// whole: each step along axis 0 is then a bundle of that many elements.
template <int N>
struct Fragment {
  Piece piece;
  int most_axes;
  bool exists[N];  // those that do not, repeat the piece's last
  int step[N];
  int part[N];  // of a bundle
};

// A thread's place when each `lanes` neighbouring threads of a launch are a team.
struct Team {
  int64_t index;
  int lane;
};

HF_FUNCTION Team team_of(HF_CONSTANT Walk& walk, Place place) {
  const int first_lane = place.thread_id & -walk.lanes;
  return {int64_t(place.group) * (kGroupSize >> walk.lane_bits) + (first_lane >> walk.lane_bits),
          place.thread_id - first_lane};
}

HF_FUNCTION int64_t groups_for(HF_CONSTANT Walk& walk, int64_t teams) {
  return ceil_div(teams, int64_t(kGroupSize >> walk.lane_bits));
}

// Enough to divide exactly among the 2048 elements that a piece has at most.
HF_CONSTEXPR int kBundleBits = 21;

// The usual walk: one run of memory, or one for each image. Kernels are compiled for this fact.
HF_FUNCTION bool is_plain(HF_CONSTANT Walk& walk) { return walk.bundle == 1 && walk.rank <= 2; }

template <int N>
HF_FUNCTION Fragment<N> fragment_of(HF_CONSTANT Walk& walk, bool plain, int64_t piece, int lane) {
  Fragment<N> mine;
  mine.most_axes = plain ? 2 : kWalkRank;
  mine.piece = piece_at(walk, piece, mine.most_axes);
  const int count = plain ? mine.piece.count : mine.piece.count * walk.bundle;
  HF_UNROLL
  for (int i = 0; i < N; ++i) {
    const int element = min(lane + i * walk.lanes, count - 1);
    mine.exists[i] = lane + i * walk.lanes < count;
    mine.step[i] = plain ? element : int(uint32_t(element) * walk.bundle_inverse >> kBundleBits);
    mine.part[i] = plain ? 0 : element - mine.step[i] * walk.bundle;
  }
  return mine;
}

// `type` is the operand's, as the kernel knows it.
template <class Real, int N>
HF_FUNCTION void read_fragment(HF_CONSTANT Walk& walk, HF_CONSTANT Operand& operand, Element type,
                               HF_DEVICE const uint8_t* buffer, HF_THREAD const Fragment<N>& mine,
                               HF_THREAD Real (&values)[N]) {
  const int64_t first = offset_of(walk, operand, mine.piece, mine.most_axes);
  HF_UNROLL
  for (int i = 0; i < N; ++i) {
    const int step[1] = {mine.step[i]};
    Real value[1];
    gather(buffer, type, first + uint32_t(mine.part[i]) * operand.bundle_stride, operand.strides[0],
           step, value);
    values[i] = value[0];
  }
#if defined(__CUDA_ARCH__)
  asm volatile("" ::: "memory");  // or the last load sinks to its use, and is waited for by itself
#endif
}

// Does nothing for an absent operand.
template <class Real, int N>
HF_FUNCTION void write_fragment(HF_CONSTANT Walk& walk, HF_CONSTANT Operand& operand, Element type,
                                HF_DEVICE uint8_t* buffer, HF_THREAD const Fragment<N>& mine,
                                HF_THREAD const Real (&values)[N]) {
  // The branch also keeps these addresses from taking the registers of loads in flight.
  if (type == kAbsent || !mine.exists[0]) return;
  const int64_t first = offset_of(walk, operand, mine.piece, mine.most_axes);
  HF_UNROLL
  for (int i = 0; i < N; ++i) {
    const int64_t offset = first + uint32_t(mine.step[i]) * operand.strides[0] +
                           uint32_t(mine.part[i]) * operand.bundle_stride;
    if (mine.exists[i]) store(buffer, type, offset, values[i]);
  }
}

}  // namespace halofuse
