// The whole public API.
#pragma once

#include "halofuse/active_row.h"
#include "halofuse/backends.h"
#include "halofuse/context.h"
#include "halofuse/conv.h"
#include "halofuse/error.h"
#include "halofuse/explain.h"
#include "halofuse/filter.h"
#include "halofuse/moments.h"
#include "halofuse/pixel_units.h"
#include "halofuse/psnr.h"
#include "halofuse/reduction.h"
#include "halofuse/rescale.h"
#include "halofuse/shape_rule.h"
#include "halofuse/ssim.h"
#include "halofuse/tensor.h"
#include "halofuse/window.h"
