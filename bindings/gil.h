// Letting go of the GIL, in a thread that may not get it back.
//
// Before Python 3.14, a daemon thread that asks for the GIL while the interpreter exits is ended by
// `pthread_exit`, which unwinds its stack as an exception would. That aborts the process at the
// first destructor or `catch (...)`, nanobind's among them. So such a thread is stopped right where
// it leaves Python, and sleeps until the process has gone, as it does from 3.14 on.
#pragma once

#include <nanobind/nanobind.h>

#include <chrono>
#include <thread>

namespace halofuse::python {

namespace nb = nanobind;

// For a function of Python's C API that may give up the GIL or take it. Those throw nothing else.
template <class Function, class... Arguments>
auto unless_exiting(Function function, Arguments... arguments) {
  try {
    return function(arguments...);
  } catch (...) {
    for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
  }
}

inline nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

// Any Python code may let another thread run.
inline nb::object call(nb::handle function, const nb::tuple& arguments = {}) {
  return checked(unless_exiting(PyObject_CallObject, function.ptr(), arguments.ptr()));
}

class WithoutGil {
 public:
  WithoutGil() = default;
  ~WithoutGil() { unless_exiting(PyEval_RestoreThread, thread_); }
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

 private:
  PyThreadState* thread_ = PyEval_SaveThread();
};

}  // namespace halofuse::python
