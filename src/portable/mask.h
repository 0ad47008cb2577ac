// What the values of a metric's mask mean.
#pragma once

#include "portable/scalar.h"

namespace halofuse {

// A smaller positive weight counts as this one. Metrics multiply squares by weights and divide
// slopes by them, and float32 has room for only so much of either.
HF_CONSTEXPR float kLeastWeight = 1e-15F;

template <class Real>
HF_FUNCTION Real mask_weight(Real value) {
  return value > 0 && value < Real(kLeastWeight) ? Real(kLeastWeight) : value;
}

// weight * factor, where a weight of 0 stays 0 whatever the factor: what is hidden gets no
// gradient, even from an infinite one.
template <class Real>
HF_FUNCTION Real unless_hidden(Real weight, Real factor) {
  return weight == 0 ? weight : weight * factor;
}

}  // namespace halofuse
