// The fields of one position, in shared memory or in workspace.
#pragma once

#include "portable/qualifiers.h"

namespace halofuse {

// Two or four floats are aligned to move in one instruction.
template <class Real, int Fields>
struct alignas(Fields == 4 ? 16 : (Fields == 2 ? 8 : sizeof(Real))) Cell {
  Real field[Fields];
};

template <class Real, int Fields>
HF_FUNCTION void read_cell(HF_SHARED const Cell<Real, Fields>& cell,
                           HF_THREAD Real (&fields)[Fields]) {
  HF_UNROLL
  for (int f = 0; f < Fields; ++f) fields[f] = cell.field[f];
}

template <class Real, int Fields>
HF_FUNCTION void write_cell(HF_SHARED Cell<Real, Fields>& cell,
                            HF_THREAD const Real (&fields)[Fields]) {
  HF_UNROLL
  for (int f = 0; f < Fields; ++f) cell.field[f] = fields[f];
}

// On CUDA four do so even if the last is not wanted.
#if defined(__CUDA_ARCH__)
HF_FUNCTION void read_cell(const Cell<float, 4>& cell, float (&fields)[4]) {
  const float4 all = reinterpret_cast<const float4&>(cell);
  fields[0] = all.x, fields[1] = all.y, fields[2] = all.z, fields[3] = all.w;
}

HF_FUNCTION void write_cell(Cell<float, 4>& cell, const float (&fields)[4]) {
  reinterpret_cast<float4&>(cell) = {fields[0], fields[1], fields[2], fields[3]};
}
#endif

// The same in device memory. On CUDA a store leaves L1 to the loads.
template <class Real, int Fields>
HF_FUNCTION void load_cell(HF_DEVICE const Cell<Real, Fields>& cell,
                           HF_THREAD Real (&fields)[Fields]) {
  HF_UNROLL
  for (int f = 0; f < Fields; ++f) fields[f] = cell.field[f];
}

template <class Real, int Fields>
HF_FUNCTION void store_cell(HF_DEVICE Cell<Real, Fields>& cell,
                            HF_THREAD const Real (&fields)[Fields]) {
  HF_UNROLL
  for (int f = 0; f < Fields; ++f) cell.field[f] = fields[f];
}

#if defined(__CUDA_ARCH__)
HF_FUNCTION void load_cell(const Cell<float, 4>& cell, float (&fields)[4]) {
  read_cell(cell, fields);
}

HF_FUNCTION void store_cell(Cell<float, 4>& cell, const float (&fields)[4]) {
  __stcg(reinterpret_cast<float4*>(&cell), float4{fields[0], fields[1], fields[2], fields[3]});
}

HF_FUNCTION void store_cell(Cell<float, 1>& cell, const float (&fields)[1]) {
  __stcg(cell.field, fields[0]);
}
#endif

}  // namespace halofuse
