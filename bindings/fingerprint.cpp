#include "fingerprint.h"

#include <cstdint>
#include <string>

#include "array.h"
#include "host.h"

namespace halofuse::python {
namespace {

bool read_plain(nb::handle tensor, Array& array) {
  static const nb::handle kIsNeg = interned("is_neg");
  for (const nb::handle type : host().plain_types) {
    if (!tensor.type().is(type)) continue;
    return read_tensor(tensor, array) && !nb::cast<bool>(tensor.attr(kIsNeg)());
  }
  return false;
}

// Each part starts with a letter for its kind and then gives its length, so no two calls' bytes are
// the same; nor are those of 1, 1.0 and True, which Python takes for one key.
// NOLINTBEGIN(misc-no-recursion): values nest, to a bounded depth.
class Fingerprint {
 public:
  Fingerprint() { bytes_.reserve(1024); }

  bool add_tensor(nb::handle tensor) {
    static const nb::handle kRequiresGrad = interned("requires_grad");
    if (tensor.is_none()) return add('n');
    Array array;
    if (!read_plain(tensor, array)) return false;
    add('t', array.dtype, array.device, array.ordinal, array.shape.rank());
    for (int axis = 0; axis < array.shape.rank(); ++axis)
      add(array.shape[axis], array.strides[axis]);
    return add(nb::cast<bool>(tensor.attr(kRequiresGrad)));
  }

  // Fails for a value that is not wholly described by its bytes, or is nested too deeply.
  bool add_value(nb::handle value, int depth = 4) {
    PyObject* object = value.ptr();
    if (value.is_none()) return add('n');
    if (PyBool_Check(object)) return add('b', object == Py_True);
    if (PyFloat_Check(object)) return add('f', PyFloat_AsDouble(object));
    if (std::int64_t whole = 0; PyLong_Check(object)) {
      return nb::try_cast(value, whole) && add('i', whole);
    }
    if (PyUnicode_Check(object)) return add_text(object);
    if (depth == 0) return false;
    if (PyTuple_Check(object)) return add_each(nb::borrow<nb::tuple>(value), depth - 1);
    if (PyList_Check(object)) return add_each(nb::borrow<nb::list>(value), depth - 1);
    if (PyDict_Check(object)) return add_items(nb::borrow<nb::dict>(value), depth - 1);
    for (const auto [dtype, code] : host().dtypes) {
      if (value.is(dtype)) return add('d', reinterpret_cast<std::uintptr_t>(object));
    }
    return false;
  }

  nb::bytes bytes() const { return nb::bytes(bytes_.data(), bytes_.size()); }

 private:
  template <class... Values>
  bool add(Values... values) {
    (bytes_.append(reinterpret_cast<const char*>(&values), sizeof(Values)), ...);
    return true;
  }

  bool add_text(PyObject* text) {
    Py_ssize_t size = 0;
    const char* utf8 = PyUnicode_AsUTF8AndSize(text, &size);
    if (utf8 == nullptr) throw nb::python_error();
    add('s', size);
    bytes_.append(utf8, size);
    return true;
  }

  template <class Sequence>
  bool add_each(const Sequence& values, int depth) {
    add('(', values.size());
    for (const nb::handle value : values) {
      if (!add_value(value, depth)) return false;
    }
    return true;
  }

  bool add_items(const nb::dict& items, int depth) {
    add('{', items.size());
    for (const auto [key, value] : items) {
      if (!add_value(key, depth) || !add_value(value, depth)) return false;
    }
    return true;
  }

  std::string bytes_;
};
// NOLINTEND(misc-no-recursion)

}  // namespace

bool is_plain(nb::handle tensor) {
  Array array;
  return read_plain(tensor, array);
}

std::optional<nb::bytes> fingerprint(const nb::tuple& tensors, nb::handle values) {
  Fingerprint key;
  for (const nb::handle tensor : tensors) {
    if (!key.add_tensor(tensor)) return std::nullopt;
  }
  return key.add_value(host().is_grad_enabled()) && key.add_value(values) ? key.bytes()
                                                                          : nb::bytes("");
}

}  // namespace halofuse::python
