// From a clamp as signatures hold it, through its check, to a kernel's parameters.
#pragma once

#include <limits>
#include <optional>
#include <vector>

#include "core/check.h"
#include "halofuse/clamp.h"
#include "portable/clamp.h"

namespace halofuse {

// No numbers mean [0, data range], and one is a lower bound under that range.
using ClampOption = std::optional<std::vector<double>>;

inline std::optional<Clamp> clamp_of(const Checker& check, const ClampOption& option) {
  if (!option) return std::nullopt;
  const std::vector<double>& bounds = *option;
  check.that(bounds.size() <= 2, "clamp must be a pair of bounds; got ", bounds.size(), " numbers");
  if (bounds.size() == 2) return Clamp{bounds[0], bounds[1]};
  return bounds.empty() ? Clamp{} : Clamp{bounds[0]};
}

inline ClampOption option_of(const std::optional<Clamp>& clamp) {
  if (!clamp) return std::nullopt;
  return clamp->high ? std::vector{clamp->low, *clamp->high} : std::vector{clamp->low};
}

inline void check_clamp(const Checker& check, const std::optional<Clamp>& clamp, double range) {
  if (!clamp) return;
  const double high = clamp->high.value_or(range);
  check.that(clamp->low <= high, "clamp must be (low, high), with low <= high; got (", clamp->low,
             ", ", high, ")");
}

template <class Real>
Clamping<Real> clamping_of(const std::optional<Clamp>& clamp) {
  constexpr Real kInfinity = std::numeric_limits<Real>::infinity();
  if (!clamp) return {-kInfinity, kInfinity, kNoClamp};
  return {static_cast<Real>(clamp->low), static_cast<Real>(clamp->high.value_or(0)),
          clamp->high ? kBetweenBounds : kUpToRange};
}

}  // namespace halofuse
