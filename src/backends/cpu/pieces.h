// Moves a piece of a walk (see portable/walk.h) to and from a flat array of numbers.
#pragma once

#include "backends/cpu/rows.h"
#include "portable/walk.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {

// Calls use(the piece, as the only row of an image).
template <class Real, class Use>
HF_FUNCTION auto as_row(const Walk& walk, const Operand& operand, uint8_t* buffer,
                        const Piece& piece, const Use& use) {
  const Layout layout = {1, 0, 0, 0, operand.strides[0], operand.type};
  return use(
      Rows<Real>(buffer, layout, {offset_of(walk, operand, piece), 0}, 0, 0, piece.count, 1));
}

// The piece's values: in place if they are stored so, and otherwise converted into `spare`.
template <class Real>
const Real* read_piece(const Walk& walk, const Operand& operand, uint8_t* buffer,
                       const Piece& piece, Real* spare) {
  return as_row<Real>(walk, operand, buffer, piece,
                      [&](const Rows<Real>& row) { return row.read(0, spare); });
}

// Does nothing for an absent operand.
template <class Real>
void write_piece(const Walk& walk, const Operand& operand, uint8_t* buffer, const Piece& piece,
                 Real* values) {
  if (operand.type == kAbsent) return;
  as_row<Real>(walk, operand, buffer, piece, [&](const Rows<Real>& row) {
    Real* destination = row.destination(0, values);
    if (destination != values) std::memcpy(destination, values, piece.count * sizeof(Real));
    row.commit(0, values);
  });
}

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
