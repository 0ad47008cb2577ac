// The whole public API.
#pragma once

#include "halofuse/backends.h"
#include "halofuse/context.h"
#include "halofuse/error.h"
#include "halofuse/rescale.h"
#include "halofuse/ssim.h"
#include "halofuse/tensor.h"
#include "halofuse/window.h"
