// What the calling thread has had the stand-in for NVIDIA's driver do.
#pragma once

namespace emulation {

struct DriverRecord {
  int contexts_held = 0;
  int limits_set = 0;    // on kernels' shared memory
  int last_device = -1;  // that ran a kernel
};

DriverRecord& driver_record();

}  // namespace emulation
