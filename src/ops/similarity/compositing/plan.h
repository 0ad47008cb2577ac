// The host's side of compositing.
#pragma once

#include "ops/similarity/plan.h"

namespace halofuse::similarity {

// As a tensor or as numbers.
bool has_matrix(const SsimInputs& in);

bool composites(const SsimOptions& options, const SsimInputs& in);

// Whether a background of this shape differs from pixel to pixel of these images.
bool is_backdrop(const ImageAxes& axes, const Dims& images, const Dims& background);

void check_compositing(const SsimPlan::Checked& plan, const SsimInputs& in, const SsimOutputs& out,
                       const Context& context);

// These take checked tensors.
template <class Real>
Compositing<Real> compositing_of(const SsimPlan::Checked& plan, const SsimInputs& in);

Layout background_layout(const SsimPlan::Checked& plan, const InputView& background);
Layout matrix_layout(const InputView& matrix);
Layout offset_layout(const InputView& offset);

// Runs the windows' kernels, and then any sweep of adjoint.h.
template <class Real>
void run_with_adjoint(const SsimPlan::Checked& plan, const SsimInputs& in, const SsimOutputs& out,
                      const Context& context);

}  // namespace halofuse::similarity
