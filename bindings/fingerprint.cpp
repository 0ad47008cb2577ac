#include "fingerprint.h"

#include <cstdint>
#include <cstring>
#include <string>

#include "array.h"
#include "gil.h"
#include "host.h"

namespace halofuse::python {
namespace {

bool is_of_plain_type(nb::handle object) {
  for (const nb::handle type : host().plain_types) {
    if (object.type().is(type)) return true;
  }
  return false;
}

bool read_plain(nb::handle object, Array& array) {
  static const nb::handle kIsNeg = interned("is_neg");
  if (is_of_plain_type(object))
    return read_tensor(object, array) && !nb::cast<bool>(object.attr(kIsNeg)());
  return (object.type().is(host().numpy_type) || object.type().is(host().cupy.type)) &&
         read_tensor_or_array(object, array) &&
         reinterpret_cast<std::uintptr_t>(array.data) % size_of(array.dtype) == 0;
}

// Each part starts with a letter for its kind and then gives its length, so no two calls' bytes are
// the same; nor are those of 1, 1.0 and True, which Python takes for one key.
// NOLINTBEGIN(misc-no-recursion): values nest, to a bounded depth.
class Fingerprint {
 public:
  bool add_array(nb::handle object) {
    static const nb::handle kRequiresGrad = interned("requires_grad");
    Array array;
    if (!read_plain(object, array)) return false;
    add(array.is_tensor ? 't' : 'a', array.dtype, array.device, array.ordinal, array.shape.rank());
    for (int axis = 0; axis < array.shape.rank(); ++axis)
      add(array.shape[axis], array.strides[axis]);
    return add(array.is_tensor && nb::cast<bool>(object.attr(kRequiresGrad)) &&
               nb::cast<bool>(host().is_grad_enabled()));
  }

  // Fails for a value that is not wholly described by its bytes, or is nested too deeply.
  bool add_value(nb::handle value, int depth = 4) {
    PyObject* object = value.ptr();
    if (value.is_none()) return add('n');
    if (PyBool_Check(object)) return add('b', object == Py_True);
    if (PyUnicode_CheckExact(object)) return add_text(object);
    if (PyFloat_Check(object)) return add('f', PyFloat_AsDouble(object));
    if (std::int64_t whole = 0; PyLong_Check(object)) {
      return nb::try_cast(value, whole) && add('i', whole);
    }
    if (PyUnicode_Check(object)) return add_text(object);
    if (depth == 0) return false;
    if (PyTuple_Check(object)) return add_each(nb::borrow<nb::tuple>(value), depth - 1);
    if (PyList_Check(object)) return add_each(nb::borrow<nb::list>(value), depth - 1);
    for (const auto [dtype, code] : host().dtypes) {
      if (value.is(dtype)) return add('d', reinterpret_cast<std::uintptr_t>(object));
    }
    return false;
  }

  nb::bytes bytes() const { return nb::bytes(bytes_.data(), size_); }

 private:
  template <class... Values>
  bool add(Values... values) {
    (append(&values, sizeof(Values)), ...);
    return true;
  }

  // A string's own would be a call into its library, a hundred times over.
  void append(const void* bytes, std::size_t count) {
    if (size_ + count > bytes_.size()) bytes_.resize(2 * (size_ + count));
    std::memcpy(bytes_.data() + size_, bytes, count);
    size_ += count;
  }

  bool add_text(PyObject* text) {
    Py_ssize_t size = 0;
    const char* utf8 = PyUnicode_AsUTF8AndSize(text, &size);
    if (utf8 == nullptr) throw nb::python_error();
    add('s', size);
    append(utf8, size);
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

  std::string bytes_ = std::string(1000, 0);
  std::size_t size_ = 0;
};
// NOLINTEND(misc-no-recursion)

}  // namespace

bool is_plain(nb::handle array) {
  Array view;
  return read_plain(array, view);
}

std::optional<Fingerprinted> fingerprint(const nb::dict& places, nb::handle call) {
  Fingerprint key;
  const auto count = static_cast<Py_ssize_t>(places.size());
  nb::object arrays = checked(PyTuple_New(count));
  for (Py_ssize_t at = 0; at < count; ++at) PyTuple_SetItem(arrays.ptr(), at, Py_NewRef(Py_None));
  const auto add_array = [&](Py_ssize_t at, nb::handle array) {
    return key.add_array(array) && PyTuple_SetItem(arrays.ptr(), at, Py_NewRef(array.ptr())) == 0;
  };

  if (PyDict_Check(call.ptr())) {
    for (const auto [name, value] : nb::borrow<nb::dict>(call)) {
      if (!key.add_value(name)) return std::nullopt;
      if (!is_of_plain_type(value) && key.add_value(value)) continue;
      PyObject* place = PyDict_GetItem(places.ptr(), name.ptr());
      if (place == nullptr || !add_array(PyLong_AsSsize_t(place), value)) return std::nullopt;
    }
  } else {
    Py_ssize_t at = 0;
    for (const nb::handle value : nb::cast<nb::tuple>(call)) {
      const bool is_array = at < count && !value.is_none();
      if (!(is_array ? add_array(at, value) : key.add_value(value))) return std::nullopt;
      ++at;
    }
  }
  return Fingerprinted{key.bytes(), nb::steal<nb::tuple>(arrays.release())};
}

}  // namespace halofuse::python
