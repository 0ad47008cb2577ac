// The steps that every eager call takes: from its fingerprint to its plan, from its inputs to its
// outputs, and into an autograd node. In a training loop the interpreter's caches are cold, and
// each of its function calls would cost a fair part of a launch. `_torch/operator.py` drives these.
#include <utility>
#include <vector>

#include "array.h"
#include "fingerprint.h"
#include "gil.h"
#include "halofuse/backends.h"
#include "host.h"
#include "operators.h"

namespace halofuse::python {
namespace {

template <class Element>
nb::tuple tuple_of(std::size_t size, const Element& element) {
  nb::object tuple = checked(PyTuple_New(static_cast<Py_ssize_t>(size)));
  for (std::size_t index = 0; index < size; ++index) {
    PyTuple_SetItem(tuple.ptr(), static_cast<Py_ssize_t>(index), element(index).release().ptr());
  }
  return nb::steal<nb::tuple>(tuple.release());
}

bool is_observed() {
  for (const auto& [ask, when_idle] : host().observers) {
    if (!ask().is(when_idle)) return true;
  }
  return false;
}

bool can_read(const nb::args& tensors) {
  for (const nb::handle tensor : tensors) {
    if (!tensor.is_none() && !is_plain(tensor)) return false;
  }
  return !is_observed();
}

nb::object key_of(const nb::dict& places, nb::handle arguments) {
  auto found = fingerprint(places, arguments);
  return found ? nb::object(std::move(found->key)) : nb::none();
}

nb::object replay(const nb::dict& runners, const nb::dict& places, nb::handle arguments) {
  const auto found = is_observed() ? std::nullopt : fingerprint(places, arguments);
  if (!found) return nb::none();
  PyObject* runner = PyDict_GetItemWithError(runners.ptr(), found->key.ptr());
  return runner == nullptr ? nb::none() : call(nb::borrow(runner), found->arrays);
}

struct Runner {
  nb::object kernel;
  nb::tuple allocators;
};

nb::tuple run(const Runner& runner, const nb::args& inputs) {
  const std::size_t count = inputs.size();
  nb::tuple outputs = tuple_of(runner.allocators.size(), [&](std::size_t at) {
    nb::object allocator = runner.allocators[at];
    return allocator.is_none() ? allocator : call(allocator);
  });
  call(runner.kernel, tuple_of(count + outputs.size(), [&](std::size_t at) -> nb::object {
         return at < count ? inputs[at] : outputs[at - count];
       }));
  return outputs;
}

// `_torch/node.py` describes the members.
struct Step {
  nb::object evaluate;
  std::vector<std::optional<std::size_t>> saved;
  std::vector<std::size_t> detached;
  std::size_t stored;
  nb::object rescale;
  std::optional<int> gpu;
  nb::object gradients = nb::none();
};

nb::handle step_name() {
  static const nb::handle kName = interned("step");
  return kName;
}

nb::handle capture_name() {
  static const nb::handle kName = interned("capture");
  return kName;
}

// The CUDA graph that the step's kernels would now go into, or 0.
std::uint64_t capture_of(const Step& step) {
  const auto capture = host().cuda_tensors_on == Device::hip ? hip_capture : cuda_capture;
  return step.gpu ? capture(stream_from(host().current_stream, *step.gpu)) : 0;
}

nb::tuple record(nb::handle ctx, nb::handle step_object, const nb::args& tensors) {
  static const nb::handle kToSave = interned("to_save");  // What `save_for_backward` sets.
  const Step& step = nb::cast<const Step&>(step_object);
  const auto outputs = nb::cast<nb::tuple>(call(step.evaluate, tensors));
  const std::size_t count = tensors.size();
  ctx.attr(step_name()) = step_object;
  if (step.gpu) ctx.attr(capture_name()) = capture_of(step);
  ctx.attr(kToSave) = tuple_of(step.saved.size(), [&](std::size_t index) -> nb::object {
    const std::optional<std::size_t> at = step.saved[index];
    if (!at || *at >= count + outputs.size()) return nb::none();
    return *at < count ? tensors[*at] : outputs[*at - count];
  });
  std::size_t shown = outputs.size() - step.stored;
  nb::list constants;
  for (auto at = step.detached.rbegin(); at != step.detached.rend(); ++at) {
    if (*at >= shown) continue;
    if (!outputs[*at].is_none()) constants.append(outputs[*at]);
    if (outputs[*at].is_none() && *at + 1 == shown) --shown;
  }
  if (shown > 1) {
    ctx.attr("set_materialize_grads")(false);
    ctx.attr("mark_non_differentiable")(*constants);
  }
  return tuple_of(shown, [&](std::size_t at) -> nb::object { return outputs[at]; });
}

// Scales the gradients that the forward pass stored, and hands them over. `data` has a version of
// its own, so the caller may change a gradient while the graph is retained. Unless one CUDA graph
// holds both passes or neither, either may run again without the other, and so copies are scaled.
nb::tuple handed_over(nb::handle ctx, const Step& step, const nb::object& upstream,
                      const nb::tuple& saved) {
  static const nb::handle kData = interned("data");
  const bool copies =
      step.gpu && nb::cast<std::uint64_t>(ctx.attr(capture_name())) != capture_of(step);
  const std::size_t first = saved.size() - step.stored;
  nb::tuple gradients = tuple_of(step.stored, [&](std::size_t at) -> nb::object {
    const nb::object stored = saved[first + at];
    if (stored.is_none()) return nb::none();
    return copies ? stored.attr("clone")() : stored.attr(kData);
  });
  call(step.rescale, tuple_of(1 + step.stored, [&](std::size_t at) -> nb::object {
         return at == 0 ? upstream : gradients[at - 1];
       }));
  return gradients;
}

nb::object backward(nb::handle otherwise, nb::handle ctx, const nb::args& upstreams) {
  static const nb::handle kHandedOver = interned("handed_over");
  static const nb::handle kInputs = interned("needs_input_grad");
  static const nb::handle kSaved = interned("saved_tensors");
  const Step& step = nb::cast<const Step&>(ctx.attr(step_name()));
  const bool rescales = !step.rescale.is_none();
  const nb::object upstream = upstreams[0];
  if (nb::cast<bool>(host().is_grad_enabled()) || is_observed() || !is_plain(upstream) ||
      (rescales ? nb::hasattr(ctx, kHandedOver) : step.gradients.is_none())) {
    return otherwise(ctx, *upstreams);
  }
  if (rescales) ctx.attr(kHandedOver) = true;  // Under the GIL, so no other thread gets here.

  const auto saved = nb::cast<nb::tuple>(ctx.attr(kSaved));
  const auto argument = [&](std::size_t at) -> nb::object {
    return at == 0 ? upstream : saved[at - 1];
  };
  const nb::tuple gradients = rescales
                                  ? handed_over(ctx, step, upstream, saved)
                                  : nb::cast<nb::tuple>(call(nb::borrow(step.gradients),
                                                             tuple_of(1 + saved.size(), argument)));
  // The node's inputs are the step, and then the tensors.
  return tuple_of(nb::cast<nb::tuple>(ctx.attr(kInputs)).size(), [&](std::size_t at) -> nb::object {
    if (at == 0 || at > gradients.size()) return nb::none();
    return gradients[at - 1];
  });
}

const Operator kEager([](nb::module_& module) {
  module.def("can_read", can_read, nb::sig("def can_read(*tensors: object) -> bool"),
             "Whether each is plain or None, and nothing in torch expects to see what is done.");
  module.def("fingerprint", key_of,
             nb::sig("def fingerprint(places: object, call: object, /) -> bytes | None"),
             "The key of a call, if it can have one; see fingerprint.h.");
  module.def("replay", replay,
             nb::sig("def replay(runners: object, places: object, call: object, /) -> "
                     "tuple[object, ...] | None"),
             "Run what has this call's fingerprint on its arrays, if `can_read()`.");
  nb::class_<Runner>(module, "Runner")
      .def(nb::init<nb::object, nb::typed<nb::tuple, nb::object, nb::ellipsis>>(), "kernel"_a,
           "allocators"_a)
      .def("run", run, nb::sig("def run(self, *inputs: object) -> tuple[object, ...]"),
           "Make the outputs, call the kernel with the inputs and then those, and return them.");
  nb::class_<Step>(module, "Step")
      .def(nb::init<nb::object, std::vector<std::optional<std::size_t>>, std::vector<std::size_t>,
                    std::size_t, nb::object, std::optional<int>>(),
           nb::kw_only(), "evaluate"_a, "saved"_a, "detached"_a, "stored"_a, "rescale"_a.none(),
           "gpu"_a.none())
      .def_rw("gradients", &Step::gradients, nb::for_setter(nb::arg().none()),
              "Once known: the runner of a usual backward pass, on the upstream and the saved "
              "tensors.");
  module.def("record", record,
             nb::sig("def record(ctx: object, step: Step, /, *tensors: object) -> object"),
             "The forward pass of an autograd function.");
  module.def(
      "backward_method",
      [](const nb::object& otherwise) {
        return nb::cpp_function(
            [otherwise](nb::handle ctx, const nb::args& upstreams) {
              return backward(otherwise, ctx, upstreams);
            },
            nb::is_method());
      },
      "otherwise"_a,
      "A node's backward pass, which calls `otherwise` unless its step says what to run.");
});

}  // namespace
}  // namespace halofuse::python
