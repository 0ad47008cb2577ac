// Copies the tuned product's operands to shared memory. What lies beyond an operand becomes zero.
#pragma once

#include "backends/cuda/ptx.cuh"
#include "ops/active_row/cuda/layout.h"

namespace halofuse::active_row {

// Fills a panel, of which `rows` by `columns` exist, in aligned vectors along its rows.
template <class Stored, int Rows, int Columns, class Address>
__device__ __forceinline__ void fetch_vectors(Panel<Stored, Rows, Columns>& panel, int rows,
                                              int columns, const Address& address_of) {
  constexpr int kVector = Panel<Stored, Rows, Columns>::kVector;
  constexpr int kAcross = Columns / kVector;
  const int column = threadIdx.x % kAcross * kVector;
  HF_UNROLL
  for (int below = 0; below < Rows; below += kGroupSize / kAcross) {
    const int row = threadIdx.x / kAcross + below;
    cuda::copy_async<true>(&panel.at[row][column],
                           reinterpret_cast<const uint4*>(address_of(row, column)),
                           row < rows && column < columns);
  }
}

// The same for any strides, an element at a time. A thread keeps to one row, and its neighbours
// take the next rows if the matrix is column-major, and otherwise the next columns.
template <class Stored, int Rows, int Columns, class Address>
__device__ __forceinline__ void fetch_elements(Panel<Stored, Rows, Columns>& panel, int rows,
                                               int columns, bool column_major,
                                               const Address& address_of) {
  constexpr int kAcross = kGroupSize / Rows;
  const int row = column_major ? threadIdx.x % Rows : threadIdx.x / kAcross;
  const int first = column_major ? threadIdx.x / Rows : threadIdx.x % kAcross;
  const Stored* element = address_of(row, first);
  const int64_t step = address_of(row, first + kAcross) - element;
  const int remaining = row < rows ? columns - first : 0;
  HF_UNROLL
  for (int i = 0; i < Columns; i += kAcross, element += step) {
    Stored& cell = panel.at[row][first + i];
    if constexpr (sizeof(Stored) == 4) {
      cuda::copy_async(&cell, element, i < remaining);
    } else {  // too small for an asynchronous copy
      cell = i < remaining ? __ldg(element) : Stored{};
    }
  }
}

}  // namespace halofuse::active_row
