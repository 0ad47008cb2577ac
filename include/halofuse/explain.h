// An account of which kernels a call runs, and why any faster one stood aside.
#pragma once

#include <iosfwd>
#include <string>
#include <string_view>
#include <vector>

#include "halofuse/context.h"

namespace halofuse {

struct KernelChoice {
  /// Names describe this release's kernels, and may change with them.
  std::string kernel;
  bool ran = false;
  /// Where it ran, and at what size; or why it stood aside.
  std::string detail;
  /// What a GPU kernel was compiled for, such as "radius=5 x=float32".
  std::string configuration = {};
};

struct Explanation {
  /// In the order in which they were made.
  std::vector<KernelChoice> choices;

  bool ran(std::string_view kernel) const;
};

/// A line for each choice.
std::ostream& operator<<(std::ostream& out, const Explanation& explanation);

/// Runs `call` with a copy of the context that records its choices:
///
///     std::cout << explain(context, [&](const Context& c) { plan.run(inputs, outputs, c); });
template <class Call>
Explanation explain(Context context, const Call& call) {
  Explanation explanation;
  context.explanation = &explanation;
  call(context);
  return explanation;
}

}  // namespace halofuse
