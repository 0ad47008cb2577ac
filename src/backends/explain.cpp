#include "backends/explain.h"

#include <algorithm>
#include <ostream>
#include <sstream>

#include "halofuse/explain.h"

namespace halofuse {

void note_launch(const Context& context, std::string_view kernel, std::string_view place,
                 std::int64_t count, std::string_view unit) {
  if (context.explanation == nullptr) return;
  std::ostringstream detail;
  detail << place << ", " << count << ' ' << unit << (count == 1 ? "" : "s");
  context.explanation->choices.push_back({std::string(kernel), true, detail.str()});
}

bool Candidate::needs(bool condition, std::string_view what) const {
  if (!condition && context.explanation != nullptr) {
    context.explanation->choices.push_back(
        {std::string(kernel), false, "needs " + std::string(what)});
  }
  return condition;
}

bool Explanation::ran(std::string_view kernel) const {
  return std::any_of(choices.begin(), choices.end(), [&](const KernelChoice& choice) {
    return choice.ran && choice.kernel == kernel;
  });
}

std::ostream& operator<<(std::ostream& out, const Explanation& explanation) {
  for (const KernelChoice& choice : explanation.choices) {
    out << (choice.ran ? "ran          " : "stood aside  ") << choice.kernel << ": "
        << choice.detail << (choice.configuration.empty() ? "" : "; ") << choice.configuration
        << '\n';
  }
  return out;
}

}  // namespace halofuse
