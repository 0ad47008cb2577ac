// A library that had inherited its parent's fast math would take every number to be finite.
#include <halofuse/halofuse.h>

#include <cstdlib>

int main() {
  const halofuse::TensorSpec image = {halofuse::DType::float32, {4, 4}};
  try {
    const halofuse::PsnrPlan plan(image, image, {std::strtod("inf", nullptr)});
  } catch (const halofuse::ValueError&) {
    return 0;
  }
  return 1;
}
