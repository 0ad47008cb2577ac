// The volume schedule, which takes every call but the SSIM of images under a square window.
//
// It filters anchored moments along each axis in turn, so it is exact at any brightness and has no
// guard. A first pass evaluates the windows and leaves their slopes in workspace, and a second
// collects those into a gradient; a CPU takes both in one walk. An image is a volume of one slice.
#pragma once

#include <cstdint>

#include "ops/similarity/call.h"

namespace halofuse::similarity::volume {

// Reorders the axes of every tensor and of the window, so that x's columns are its nearest in
// memory and its slices the furthest.
template <class Real>
void orient(Problem<Real>& problem);

// For a kernel that streams across the slices, and is given an image.
template <class Real>
void exchange_slices_and_rows(Problem<Real>& problem);

// These reserve the partial sums and fill them, after any survey. A recount has its own already.
template <class Real>
void run_on_cpu(Call<Real>& call, const Recount<Real>* recount = nullptr);

template <class Real>
void run_on_gpu(Call<Real>& call, const Recount<Real>* recount = nullptr);

}  // namespace halofuse::similarity::volume
