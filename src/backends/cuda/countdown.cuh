// Tells the last of a launch's workers that it is the last, so that it can finish their work and
// spare the host a launch.
//
// The counts live in the call's own workspace, which makes them safe on any stream and in any
// graph. Nothing has cleared that memory, and a memset would cost the launch that is to be saved.
// So a count is marked: whoever finds no mark sets the count up, and the last worker wipes it, for
// a graph's next replay. Each launch has its own mark, so one that was aborted misleads no other.
// As a pair of float32 a mark is two signalling NaNs, which no arithmetic produces, and random bits
// match it once in 2^54 times.
#pragma once

#include <atomic>

#include "backends/cuda/launch.cuh"

namespace halofuse::cuda {

class Countdowns {
 public:
  using Word = unsigned long long;  // as CUDA's atomics spell it
  static constexpr int kMost = 1023;

  Countdowns() = default;
  Countdowns(Word* words, int total) : words_(words), total_(total) {
    static std::atomic<Word> launches;
    mark_ = 0xff90'0000'7fa6'b400 + (launches++ % (1U << 20U) << 32U);
  }

  __host__ __device__ explicit operator bool() const { return words_ != nullptr; }

  // A thread calls this before it counts, and best long before, since it waits for memory. If the
  // exchange fails, another thread has set the count up meanwhile.
  __device__ void join(unsigned index) const {
    const Word found = *static_cast<volatile Word*>(words_ + index);
    if (found - mark_ <= kMost) return;
#if defined(__CUDA_ARCH__)
    atomicCAS(words_ + index, found, mark_ + total_);
#else
    words_[index] = mark_ + total_;
#endif
  }

  // Whether this took the count to 0. If so, what the others wrote before they counted is visible.
  __device__ bool count(unsigned index, int share) const {
    Word before = 0;
#if defined(__CUDA_ARCH__)
    asm volatile("atom.acq_rel.gpu.global.add.u64 %0, [%1], %2;"
                 : "=l"(before)
                 : "l"(__cvta_generic_to_global(words_ + index)), "l"(-static_cast<Word>(share))
                 : "memory");
#else
    before = words_[index];
    words_[index] -= share;
#endif
    const bool is_last = before == mark_ + share;
    if (is_last) words_[index] = 0;
    return is_last;
  }

 private:
  Word* words_ = nullptr;
  Word mark_ = 0;
  int total_ = 0;
};

}  // namespace halofuse::cuda
