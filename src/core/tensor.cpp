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
  bool is_floating;
};

const DTypeFacts& facts_of(DType dtype) {
  static constexpr std::array<DTypeFacts, 9> kFacts = {{{"float32", 4, true},
                                                        {"float16", 2, true},
                                                        {"bfloat16", 2, true},
                                                        {"float64", 8, true},
                                                        {"uint8", 1, false},
                                                        {"uint16", 2, false},
                                                        {"bool", 1, false},
                                                        {"int16", 2, false},
                                                        {"int32", 4, false}}};
  const auto index = static_cast<std::size_t>(dtype);
  if (index < kFacts.size()) return kFacts[index];
  throw ValueError("halofuse: a dtype must be from 0 to " + std::to_string(kFacts.size() - 1) +
                   "; got " + std::to_string(static_cast<int>(dtype)));
}

}  // namespace

std::size_t size_of(DType dtype) { return facts_of(dtype).size; }

std::string_view name_of(DType dtype) { return facts_of(dtype).name; }

bool is_floating(DType dtype) { return facts_of(dtype).is_floating; }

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
