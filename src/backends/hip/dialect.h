// The start of every program for AMD's GPUs. It makes hipRTC take what NVRTC does.
#pragma once

#if defined(__HIPCC_RTC__)
// By this the portable headers know a compiler that has no standard headers. What only NVIDIA's
// hardware can run is under __CUDA_ARCH__, which stays undefined.
#define __CUDACC_RTC__

// As NVRTC's -default-device. It ends with the entry point.
#pragma clang force_cuda_host_device begin
#define HF_END_OF_DEVICE_CODE _Pragma("clang force_cuda_host_device end")
#else
#define HF_END_OF_DEVICE_CODE
#endif
