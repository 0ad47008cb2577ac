// Advice to the operating system about an output that is about to be written.
#pragma once

#include "halofuse/tensor.h"

namespace halofuse::cpu {

// A large output is often fresh from the system, and then costs a fault for each page: at 4 KB a
// page, half as much again as SSIM's arithmetic. On Linux this asks for huge pages instead, as
// NumPy does for its own arrays. Every byte of them will be written, so they take no more memory.
void prefer_huge_pages(const OutputView& output);

}  // namespace halofuse::cpu
