#include "halofuse/tensor.h"

#include <functional>
#include <numeric>
#include <string>

#include "halofuse/error.h"

namespace halofuse {
namespace {

struct DTypeFacts {
  std::string_view name;
  std::size_t size;
};

const DTypeFacts& facts_of(DType dtype) {
  static constexpr std::array<DTypeFacts, 7> kFacts = {{{"float32", 4},
                                                        {"float16", 2},
                                                        {"bfloat16", 2},
                                                        {"float64", 8},
                                                        {"uint8", 1},
                                                        {"uint16", 2},
                                                        {"bool", 1}}};
  return kFacts.at(static_cast<std::size_t>(dtype));
}

}  // namespace

std::size_t size_of(DType dtype) { return facts_of(dtype).size; }

std::string_view name_of(DType dtype) { return facts_of(dtype).name; }

bool is_floating(DType dtype) { return dtype <= DType::float64; }

Dims::Dims(std::initializer_list<std::int64_t> values) {
  for (const std::int64_t value : values) push_back(value);
}

void Dims::push_back(std::int64_t value) {
  if (rank_ == kMaxRank) {
    throw ValueError("halofuse: a tensor can have at most " + std::to_string(kMaxRank) + " axes");
  }
  values_[rank_++] = value;
}

std::int64_t Dims::product() const {
  return std::accumulate(begin(), end(), std::int64_t{1}, std::multiplies<>());
}

Dims contiguous_strides(const Dims& shape) {
  Dims strides = shape;
  std::int64_t stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

}  // namespace halofuse
