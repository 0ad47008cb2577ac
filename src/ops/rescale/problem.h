// One call, as every back end receives it. The values are one flat array.
#pragma once

#include "portable/element.h"
#include "portable/group.h"
#include "portable/mask.h"

namespace halofuse {
namespace rescaling {

enum Slot : int32_t { kValues, kFactors };

// An axis along which the factors vary: flat element i is at (i / stride) % size along it.
struct FactorAxis {
  int64_t stride;
  int64_t size;
  int64_t factor_stride;
};

template <class Real>
struct Problem {
  int64_t count;
  int64_t stretch;  // how many elements in a row share a factor
  FactorAxis axes[2];
  int32_t axis_count;
  int32_t groups;
  int32_t packed;  // whether 16-byte packs are aligned, and each has one factor
  Element values_type;
  Element factors_type;
  Real gain;
};

// The last two arguments are the problem's own, which a GPU kernel knows as it is compiled.
template <class Real>
HF_FUNCTION Real factor_at(HF_CONSTANT Problem<Real>& problem, HF_THREAD const Buffers& buffers,
                           int64_t index, int axis_count, Element type) {
  int64_t offset = 0;
  for (int i = 0; i < axis_count; ++i) {
    offset += index / problem.axes[i].stride % problem.axes[i].size * problem.axes[i].factor_stride;
  }
  return problem.gain * load<Real>(buffers.at[kFactors], type, offset);
}

template <class Format, class Real>
HF_FUNCTION typename Format::Stored scaled(typename Format::Stored stored, Real factor) {
  return Format::encode(unless_hidden(Format::template decode<Real>(stored), factor));
}

}  // namespace rescaling
}  // namespace halofuse
