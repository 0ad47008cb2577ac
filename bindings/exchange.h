// DLPack's C exchange API, version 1, through which torch 2.10 and later describe a tensor, or
// allocate one, without running any Python. The layouts are those of the standard's dlpack.h.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstdint>

namespace halofuse::python {

namespace dlpack = nanobind::dlpack;

struct ManagedTensor {
  std::uint32_t version[2];
  void* owner;
  void (*release)(ManagedTensor* self);
  std::uint64_t flags;
  dlpack::dltensor tensor;
};

// The functions return 0 if they succeed.
struct ExchangeApi {
  using OnError = void (*)(void* state, const char* kind, const char* message);

  std::uint32_t version[2];
  const void* older_api;
  int (*allocate)(dlpack::dltensor* like, ManagedTensor** made, void* state, OnError on_error);
  const void* unused[2];
  int (*describe)(PyObject* tensor, dlpack::dltensor* description);  // sets a Python error

  // Null unless the object is the capsule of an API that has all of this.
  static const ExchangeApi* in(nanobind::handle capsule) {
    constexpr const char* kName = "dlpack_exchange_api";
    if (PyCapsule_IsValid(capsule.ptr(), kName) == 0) return nullptr;
    const auto* api = static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), kName));
    return api->version[0] == 1 && api->describe != nullptr ? api : nullptr;
  }
};

}  // namespace halofuse::python
