// A fixture that runs seeded cases on each instruction set and on the Metal executor, with tensors
// of any dtype and order in memory. It uses the public headers alone.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "array.h"
#include "halofuse/context.h"
#include "metal_queue.h"
#include "values.h"

namespace halofuse::test {

// An instruction set, or none for Metal.
using BackEnd = std::optional<InstructionSet>;

std::vector<BackEnd> back_ends();
std::string back_end_name(const testing::TestParamInfo<BackEnd>& info);

// NOLINTNEXTLINE(cert-msc32-c,cert-msc51-cpp): the dice are seeded for each case.
class Sweep : public testing::TestWithParam<BackEnd> {
 protected:
  // A view to hand to an operator, and the memory behind it.
  struct Tensor : OutputView {
    Array* array;
  };
  // Of one input, with the others held fixed.
  using Reference = std::function<Values(const Values&)>;

  // Calls `check` for each of `count` cases, or a share of them on the slow executor.
  void for_cases(int count, const std::function<void()>& check);

  bool on_metal() const { return !GetParam(); }
  const Context& context() const { return context_; }

  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[dice_() % choices.size()];
  }
  bool by_chance() { return one_of({false, true}); }
  DType float_dtype();
  // (images, channels, rows, columns): sides of at least `least`, on either side of a vector's
  // length, and now and then one of them longer than a tile.
  Dims image_shape(std::int64_t least = 1);
  // Multiples of 1/64 from `low` to `high`, which every floating-point dtype holds exactly.
  Values noise(const Dims& shape, double low = -1, double high = 1);

  // Half of the cases give all their tensors one order, as fast paths need.
  Tensor input(const Values& values, DType dtype);
  Tensor output(const TensorSpec& spec, std::optional<Order> order = std::nullopt);

  // Waits for the launches so far.
  Values read(const Tensor& tensor);

  // Each element must be within `tolerance` of the largest, plus its dtype's rounding. The
  // tolerance is for float32 arithmetic.
  void expect_values(const Tensor& got, const Values& expected, double tolerance = 1e-5);

  // Holds `gradient` to the slope of `sum(upstream * reference(at))` in a direction of random
  // signs. Their difference is about as large as the L2 norm of the gradient's error.
  void expect_gradient(const Tensor& gradient, const Reference& reference, const Values& at,
                       const Values& upstream, double tolerance = 1e-5);

 private:
  void* handle_of(void* memory);

  std::mt19937 dice_;
  std::optional<Order> common_order_;
  Context context_;
  std::deque<Array> arrays_;
  std::deque<MetalBuffer> buffers_;
  std::vector<MetalLaunch> launches_;
};

}  // namespace halofuse::test
