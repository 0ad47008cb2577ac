// The host's side of the emulated CUDA. Unlike the kernels' side, every compiler can build it.
#pragma once

#include "../../emulation/cuda/machine.h"
