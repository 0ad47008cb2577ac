#include "sweep.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "halofuse/backends.h"

namespace halofuse::test {
namespace {

// The most that storing a value in this dtype adds to its error.
double rounding(DType dtype, double value) {
  if (dtype == DType::float16) return std::abs(value) * 0x1p-11 + 0x1p-25;
  return dtype == DType::bfloat16 ? std::abs(value) * 0x1p-8 : 0;
}

}  // namespace

std::vector<BackEnd> back_ends() {
  std::vector<BackEnd> all(instruction_sets().begin(), instruction_sets().end());
  if (has_metal_executor()) all.emplace_back();
  return all;
}

std::string back_end_name(const testing::TestParamInfo<BackEnd>& info) {
  return std::string(info.param ? name_of(*info.param) : "metal");
}

void Sweep::for_cases(int count, const std::function<void()>& check) {
  context_.device = on_metal() ? Device::metal : Device::cpu;
  context_.instruction_set = GetParam();
  context_.launches = &launches_;
  context_.allocate = [this](std::size_t bytes) {
    const TensorSpec spec = {DType::uint8, {static_cast<std::int64_t>(bytes)}};
    return output(spec, Order::planar).data;
  };
  for (int index = 0; index < (on_metal() ? count / 8 : count) && !HasFailure(); ++index) {
    SCOPED_TRACE("case " + std::to_string(index));
    dice_.seed(index);
    context_.threads = one_of({1, 3});
    common_order_ = one_of<std::optional<Order>>({Order::planar, Order::interleaved, {}, {}});
    check();
    for (const Array& array : arrays_) EXPECT_TRUE(array.gaps_are_untouched());
    arrays_.clear();
    buffers_.clear();
  }
}

DType Sweep::float_dtype() {
  const DType widest = on_metal() ? DType::float32 : DType::float64;
  return one_of({DType::float32, DType::float32, DType::float16, DType::bfloat16, widest});
}

Dims Sweep::image_shape(std::int64_t least) {
  const auto side = [&] { return least - 1 + one_of({1, 2, 3, 5, 7, 8, 9, 15, 16, 17, 31, 33}); };
  const std::int64_t thin = least + one_of({0, 1, 4});
  switch (on_metal() ? 0 : one_of({0, 0, 0, 0, 0, 0, 0, 0, 1, 2})) {
    case 1: return {1, one_of({1, 3}), thin, one_of({257, 515, 2051})};
    case 2: return {1, one_of({1, 3}), one_of({129, 218, 435}), thin};
    default:
      return {one_of({1, 1, 2}), one_of({1, 2, 3, 3, 4, least < 8 ? 17 : 5}), side(), side()};
  }
}

Values Sweep::noise(const Dims& shape, double low, double high) {
  const auto levels = static_cast<unsigned>((high - low) * 64) + 1;
  return each([&](double) { return low + static_cast<double>(dice_() % levels) / 64; },
              Values(shape));
}

void* Sweep::handle_of(void* memory) {
  return on_metal() ? &buffers_.emplace_back(MetalBuffer{memory}) : memory;
}

Sweep::Tensor Sweep::input(const Values& values, DType dtype) {
  const bool is_mirrored = !common_order_ && one_of({true, false, false, false});
  Tensor tensor =
      output({dtype, values.shape}, is_mirrored ? std::optional(Order::mirrored) : std::nullopt);
  tensor.array->write(values);
  return tensor;
}

Sweep::Tensor Sweep::output(const TensorSpec& spec, std::optional<Order> order) {
  const Order any = one_of({Order::planar, Order::interleaved, Order::transposed, Order::sliced});
  Array& array = arrays_.emplace_back(spec, order.value_or(common_order_.value_or(any)));
  Tensor tensor = {array.view(), &array};
  tensor.data = handle_of(tensor.data);
  return tensor;
}

Values Sweep::read(const Tensor& tensor) {
  if (!launches_.empty()) encode_and_wait(launches_);
  launches_.clear();
  return tensor.array->read();
}

void Sweep::expect_values(const Tensor& got, const Values& expected, double tolerance) {
  ASSERT_TRUE(got.shape == expected.shape);
  double largest = 1;
  for (const double value : expected.data) largest = std::max(largest, std::abs(value));
  const double allowed = (got.dtype == DType::float64 ? 1e-11 : tolerance) * largest;
  const Values values = read(got);
  for (std::int64_t i = 0; i < values.size(); ++i) {
    ASSERT_NEAR(values.data[i], expected.data[i], allowed + rounding(got.dtype, expected.data[i]))
        << name_of(got.dtype) << " element " << i;
  }
}

void Sweep::expect_gradient(const Tensor& gradient, const Reference& reference, const Values& at,
                            const Values& upstream, double tolerance) {
  constexpr double kStep = 0x1p-20;
  const Values signs = each([&](double) { return one_of({-1.0, 1.0}); }, Values(at.shape));
  const auto moved = [&](double step) {
    return reference(
        each([=](double value, double sign) { return value + step * sign; }, at, signs));
  };
  const double slope = dot(upstream, each(std::minus(), moved(kStep), moved(-kStep))) / (2 * kStep);
  const Values values = read(gradient);
  const Values errors = each([&](double value) { return rounding(gradient.dtype, value); }, values);
  const double allowed = tolerance * std::sqrt(dot(values, values)) + 1e-7;
  EXPECT_NEAR(dot(values, signs), slope, allowed + 3 * std::sqrt(dot(errors, errors)))
      << name_of(gradient.dtype);
}

}  // namespace halofuse::test
