// What an SsimPlan holds, and the two ways of running one.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "core/check.h"
#include "core/image_axes.h"
#include "halofuse/pixel_units.h"
#include "halofuse/ssim.h"
#include "ops/similarity/problem.h"
#include "units/inspector.h"

namespace halofuse {

struct SsimPlan::Checked {
  Checker check;
  halofuse::similarity::Formula<double> formula;
  SsimOptions options;
  TensorSpec x;
  TensorSpec y;
  ImageAxes axes;
  std::vector<std::vector<double>> taps;  // of each spatial axis
  double data_range;
  Dims margins;  // how far from each axis's ends the first window centre is
  TensorSpec result;
  ShapeRule result_rule;
  ImageAxes result_axes;
  std::int64_t planes_per_result;
  std::optional<Scales> scales;  // Their `halve` is never empty.
  units::Inspector inspector;
  bool holds_difference_and_sum = false;  // in place of x and y
  bool is_loss = false;
  bool is_scale = false;  // of MS-SSIM, which itself divides any pixel term by the mask's sum
  TensorSpec map = {};
  ShapeRule map_rule = {};  // NOLINT(readability-redundant-member-init): GCC wants it.
  std::optional<halofuse::similarity::Correlation<double>> correlation = std::nullopt;

  // How many terms an unmasked result averages, if they keep any `insets` from the edges.
  double terms(const Dims& insets = {}) const;

  // See `Problem::is_square`.
  bool is_square() const { return taps.size() == 2 && taps[0] == taps[1] && taps[0].size() >= 3; }

  // Sets the members that follow from the images and the reduction.
  void plan_result();

  // Of the gradient of a tensor that is shaped as a mask.
  void check_for_each_pixel(std::string_view name, const OutputView& gradient,
                            const Context& context) const;
};

namespace similarity {

constexpr Formula<double> kSimilarity = {1, 0, -1};

SsimPlan::Checked check_options(const Checker& check, Formula<double> formula, const TensorSpec& x,
                                const TensorSpec& y, const SsimOptions& options,
                                const Scales* scales = nullptr);

// These take checked tensors, in the order that Problem asks for. `Real` is float or double.
template <class Real>
Problem<Real> problem_of(const SsimPlan::Checked& plan, const SsimInputs& in,
                         const SsimOutputs& out, const Context& context);

Buffers buffers_of(const SsimInputs& in, const SsimOutputs& out);

struct PlaceInPyramid {
  std::int64_t first_result = 0;  // how far into their tensor the reduced results go
  std::uint8_t* residues = nullptr;
};

template <class Real>
void run_one_scale(const SsimPlan::Checked& plan, const SsimInputs& in, const SsimOutputs& out,
                   const Context& context, PlaceInPyramid scale = {});

template <class Real>
void run_all_scales(const SsimPlan::Checked& plan, const SsimInputs& in, const SsimOutputs& out,
                    const Context& context);

}  // namespace similarity
}  // namespace halofuse
