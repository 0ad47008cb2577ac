// What op.cpp hands to a back end.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <functional>

#include "core/workspace.h"
#include "halofuse/context.h"
#include "ops/similarity/problem.h"

namespace halofuse::similarity {

// The back end chooses the tiling, and so completes the problem and the buffers with the sums that
// its kernels leave for one another.
template <class Real>
struct Call {
  Problem<Real> problem;
  Buffers buffers;
  std::int64_t results;
  const Context& context;
  Workspace workspace;

  std::int64_t planes() const { return problem.extents.images * problem.extents.channels; }
  bool reduces() const { return problem.writes_map == 0 && has_results(problem); }

  void reserve_survey(int chunks) {
    problem.survey_chunks = chunks;
    buffers.at[kSurvey] = workspace.take<Real>(2 * planes() * chunks);
    buffers.at[kMaskTotals] = workspace.take<Real>(2 * results);
  }

  // Of any reduced result, for this many tiles in each plane. Room for `spare` more numbers
  // follows.
  void reserve_sums(std::int64_t tiles, std::int64_t spare = 0) {
    if (!reduces()) tiles = 0;
    problem.dissimilarity_sums = {0, tiles};
    problem.l1_sums = {planes() * tiles, tiles};
    buffers.at[kPartials] = workspace.take<Real>(2 * planes() * tiles + spare);
  }

  void reserve_sums_and_doubts(std::int64_t tiles) {
    reserve_sums(tiles, planes() * tiles);
    problem.doubts = {2 * problem.l1_sums.first, tiles};
  }
};

template <class Real>
bool is_interleaved(const Problem<Real>& problem) {
  return std::abs(problem.x.channel) < std::abs(problem.x.column);
}

// MS-SSIM's recount (see product.h), of the planes whose mean, `first_mean` numbers into `means`,
// is within `limit` of 0. Their partial sums become those of m * ssim and of m.
template <class Real>
struct Recount {
  std::uint8_t* means;
  std::int64_t first_mean;
  Real limit;
};

// States the same call, for arithmetic in float64.
using WideProblem = std::function<Problem<double>()>;

template <class Real>
void run_on_cpu(Call<Real>& call, const WideProblem& wide_problem);

// These two leave a mask's totals in the slot kMaskTotals, if the call needs them.
template <class Real>
void survey_on_cpu(Call<Real>& call);

template <class Real>
void survey_on_gpu(Call<Real>& call);

template <class Real>
void run_on_gpu(Call<Real>& call);

}  // namespace halofuse::similarity
