// A GPU thread's loads and stores: runs of four neighbours along a line, `step` columns apart. Each
// is one vector access where the line is aligned. Columns from `end` on read as zero.
#pragma once

#include "ops/active_row/problem.h"

namespace halofuse {
namespace active_row {

template <class Stored>
struct alignas(sizeof(Stored) == 2 ? 8 : 16) Vector {
  Stored at[kRun];
};

// The portable subset cannot copy a struct between address spaces.
template <class Stored>
HF_FUNCTION void load_vector(HF_DEVICE const Stored* from, HF_THREAD Vector<Stored>& run) {
#if defined(__METAL_VERSION__)
  for (int i = 0; i < kRun; ++i) run.at[i] = from[i];
#else
  run = *reinterpret_cast<const Vector<Stored>*>(from);
#endif
}

template <class Stored>
HF_FUNCTION void store_vector(HF_DEVICE Stored* to, HF_THREAD const Vector<Stored>& run) {
#if defined(__METAL_VERSION__)
  for (int i = 0; i < kRun; ++i) to[i] = run.at[i];
#else
  *reinterpret_cast<Vector<Stored>*>(to) = run;
#endif
}

template <class Format, class Real, int N>
HF_FUNCTION void load_runs_as(Line line, int column, int step, int end,
                              HF_THREAD Real (&values)[N]) {
  using Stored = typename Format::Stored;
  HF_DEVICE const Stored* from =
      reinterpret_cast<HF_DEVICE const Stored*>(line.buffer) + line.first;
  Vector<Stored> runs[N / kRun] = {};
  if (line.aligned) {
    HF_UNROLL
    for (int r = 0; r < N / kRun; ++r) {
      if (column + r * step < end) load_vector(from + column + r * step, runs[r]);
    }
  } else {
    HF_UNROLL
    for (int i = 0; i < N; ++i) {
      const int at = column + i / kRun * step + i % kRun;
      if (at < end) runs[i / kRun].at[i % kRun] = from[at * line.stride];
    }
  }
  HF_UNROLL
  for (int i = 0; i < N; ++i)
    values[i] = Format::template decode<Real>(runs[i / kRun].at[i % kRun]);
}

template <class Format, class Real, int N>
HF_FUNCTION void store_runs_as(Line line, int column, int step, int end,
                               HF_THREAD const Real (&values)[N]) {
  using Stored = typename Format::Stored;
  HF_DEVICE Stored* to = reinterpret_cast<HF_DEVICE Stored*>(line.buffer) + line.first;
  HF_UNROLL
  for (int r = 0; r < N / kRun; ++r, column += step) {
    Vector<Stored> run;
    HF_UNROLL
    for (int i = 0; i < kRun; ++i) run.at[i] = Format::encode(values[r * kRun + i]);
    if (line.aligned) {
      if (column < end) store_vector(to + column, run);
      continue;
    }
    HF_UNROLL
    for (int i = 0; i < kRun; ++i) {
      if (column + i < end) to[(column + i) * line.stride] = run.at[i];
    }
  }
}

// Lines are float64 if and only if the arithmetic is.
template <class Real, int N>
HF_FUNCTION void load_runs(Line line, int column, int step, int end, HF_THREAD Real (&values)[N]) {
  if (sizeof(Real) == 8 || line.type == kFloat32) {
    return load_runs_as<Plain<Real>>(line, column, step, end, values);
  }
  if (line.type == kFloat16) return load_runs_as<Float16>(line, column, step, end, values);
  load_runs_as<BFloat16>(line, column, step, end, values);
}

template <class Real, int N>
HF_FUNCTION void store_runs(Line line, int column, int step, int end,
                            HF_THREAD const Real (&values)[N]) {
  if (sizeof(Real) == 8 || line.type == kFloat32) {
    return store_runs_as<Plain<Real>>(line, column, step, end, values);
  }
  if (line.type == kFloat16) return store_runs_as<Float16>(line, column, step, end, values);
  store_runs_as<BFloat16>(line, column, step, end, values);
}

}  // namespace active_row
}  // namespace halofuse
