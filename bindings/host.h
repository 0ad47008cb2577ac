// What Python tells the binding about the process. The binding links no framework, so whatever it
// needs of one is lent to it here, when halofuse first meets an array of that kind.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/typing.h>

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "exchange.h"
#include "halofuse/context.h"
#include "halofuse/explain.h"
#include "halofuse/tensor.h"

namespace halofuse::python {

namespace nb = nanobind;

// module.cpp describes each member of these to Python.
struct CuPy {
  nb::object type = nb::none();
  nb::object current_stream;
  nb::object allocate;
};

struct Host {
  nb::object numpy_type = nb::none();
  CuPy cupy;

  nb::object threads;
  std::optional<InstructionSet> instruction_set;
  bool general_kernels = false;
  bool is_forked = false;
  Device cpu_tensors_on = Device::cpu;
  Device cuda_tensors_on = Device::cuda;
  nb::object explanation = nb::none();

  nb::typed<nb::tuple, nb::object, nb::ellipsis> plain_types;
  nb::typed<nb::dict, nb::any, DType> dtypes;
  std::vector<std::pair<nb::object, nb::object>> observers;
  nb::object is_grad_enabled;
  nb::object device_of;
  nb::object address_of;
  nb::object exchange_capsule = nb::none();
  const ExchangeApi* exchange_api = nullptr;
  std::uintptr_t parallel_for = 0;
  nb::object current_stream;
  nb::object allocate;
  nb::object launch_on_metal;
  nb::object read_back;
};

// An attribute's name, made once and kept.
inline nb::handle interned(const char* name) { return PyUnicode_InternFromString(name); }

// Never destroyed, since its objects must not outlive the interpreter's own clean-up.
inline Host& host() {
  static Host* const only = new Host;
  return *only;
}

inline void* stream_from(nb::handle current_stream, int ordinal) {
  // NOLINTNEXTLINE(*-int-to-ptr)
  return reinterpret_cast<void*>(nb::cast<std::uintptr_t>(current_stream(ordinal)));
}

// Adds to the explanation that is being recorded, if one is.
inline void note(const KernelChoice& choice) {
  if (host().explanation.is_none()) return;
  nb::cast<Explanation&>(host().explanation).choices.push_back(choice);
}

}  // namespace halofuse::python
