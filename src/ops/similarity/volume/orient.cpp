// Every axis is filtered alike, so a volume in Fortran order is one in C order with other names.
#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "ops/similarity/volume/plan.h"

namespace halofuse::similarity::volume {
namespace {

using Order = std::array<int, 3>;  // the axes that become the slices, the rows and the columns

template <class T>
void reorder(const Order& order, T& slices, T& rows, T& columns) {
  const std::array<T, 3> old = {slices, rows, columns};
  slices = old[order[0]];
  rows = old[order[1]];
  columns = old[order[2]];
}

// Lanes lie along the columns and stream down the rows, so an axis that is too short for either
// goes outermost, wherever it is in memory.
template <class Real>
Order order_of(const Problem<Real>& problem) {
  constexpr int kLongEnough = 12;
  const std::array sizes = {problem.extents.slices, problem.extents.rows, problem.extents.columns};
  const std::array strides = {problem.x.slice, problem.x.row, problem.x.column};
  Order order = {0, 1, 2};
  std::ranges::stable_sort(order, {}, [&](int axis) {
    return std::pair{std::min(sizes[axis], kLongEnough), -std::abs(strides[axis])};
  });
  return order;
}

template <class Real>
void reorder(const Order& order, Problem<Real>& problem) {
  reorder(order, problem.extents.slices, problem.extents.rows, problem.extents.columns);
  reorder(order, problem.window.slices, problem.window.rows, problem.window.columns);
  Compositing<Real>& steps = problem.compositing;
  for (Layout* layout :
       {&problem.x, &problem.y, &problem.mask, &problem.upstream, &problem.result, &problem.l1_term,
        &problem.ssim_term, &problem.grad_x, &problem.grad_y, &problem.multiplier,
        &problem.pixel_weight, &problem.adjusted, &problem.error_map, &problem.grad_weight,
        &problem.grad_adjusted, &steps.alpha, &steps.target_alpha, &steps.background, &steps.mask})
    reorder(order, layout->slice, layout->row, layout->column);
}

}  // namespace

template <class Real>
void orient(Problem<Real>& problem) {
  reorder(order_of(problem), problem);
}

template <class Real>
void exchange_slices_and_rows(Problem<Real>& problem) {
  reorder({1, 0, 2}, problem);
}

template void orient(Problem<float>&);
template void orient(Problem<double>&);
template void exchange_slices_and_rows(Problem<float>&);
template void exchange_slices_and_rows(Problem<double>&);

}  // namespace halofuse::similarity::volume
