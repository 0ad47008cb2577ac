// Tells the last of a launch's workers that it is the last, so that it can finish their work and
// spare the host a launch.
//
// The counts live in the call's own workspace, which makes them safe on any stream and in any
// graph. Nothing has cleared that memory, and a memset would cost the launch that is to be saved.
// So a count is marked: whoever finds no mark sets the count up, and the last worker wipes it, for
// a graph's next replay. Each launch has its own mark, which only its replays share, so one that
// was aborted misleads no other. As a pair of float32 a mark is two signalling NaNs, which no
// arithmetic produces, and random bits match it once in 2^54 times.
#pragma once

#include "portable/scalar.h"

namespace halofuse::cuda {

class Countdowns {
 public:
  using Word = unsigned long long;  // as CUDA's atomics spell it
  static constexpr int kMost = 1023;

  Countdowns() = default;
  // They lie `offset` bytes into a buffer. `launch` should differ from that of any recent one.
  Countdowns(int64_t offset, int total, Word launch)
      : offset_(offset),
        mark_(0xff90'0000'7fa6'b400 + (launch % (1U << 20U) << 32U)),
        total_(total) {}

  HF_FUNCTION explicit operator bool() const { return total_ != 0; }

  // A thread calls this before it counts, and best long before, since it waits for memory. If the
  // exchange fails, another thread has set the count up meanwhile.
  HF_FUNCTION void join(uint8_t* buffer, unsigned index) const {
    Word* const word = reinterpret_cast<Word*>(buffer + offset_) + index;
    const Word found = *static_cast<volatile Word*>(word);
    if (found - mark_ <= kMost) return;
#if defined(__CUDA_ARCH__)
    atomicCAS(word, found, mark_ + total_);
#else
    *word = mark_ + total_;
#endif
  }

  // Whether this took the count to 0. If so, what the others wrote before they counted is visible.
  HF_FUNCTION bool count(uint8_t* buffer, unsigned index, int share) const {
    Word* const word = reinterpret_cast<Word*>(buffer + offset_) + index;
    Word before = 0;
#if defined(__CUDA_ARCH__)
    asm volatile("atom.acq_rel.gpu.global.add.u64 %0, [%1], %2;"
                 : "=l"(before)
                 : "l"(__cvta_generic_to_global(word)), "l"(-static_cast<Word>(share))
                 : "memory");
#else
    before = *word;
    *word -= share;
#endif
    const bool is_last = before == mark_ + share;
    if (is_last) *word = 0;
    return is_last;
  }

 private:
  int64_t offset_ = 0;
  Word mark_ = 0;
  int total_ = 0;
};

}  // namespace halofuse::cuda
