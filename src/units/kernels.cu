#include "backends/entry.h"
#include "units/tally.h"

HF_KERNEL(units_tally, units::TallyKernel<float>)

HF_FLOAT64_KERNEL(units::TallyKernel<double>)
