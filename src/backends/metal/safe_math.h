// The start of every shader. Fast math, which is Metal's default and which PYTORCH_MPS_FAST_MATH
// turns on, may fold away the tests for NaN and the compensation in sums.
#pragma once

#if __METAL_VERSION__ >= 320
#pragma METAL fp math_mode(safe)
#elif defined(__FAST_MATH__)
#error "halofuse needs safe math before Metal 3.2: unset PYTORCH_MPS_FAST_MATH, or fastMathEnabled"
#endif
