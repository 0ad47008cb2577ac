// What code that several kernels share is told of the calls that one of them serves.
#pragma once

#include "ops/similarity/problem.h"
#include "portable/traits.h"

namespace halofuse {
namespace similarity {

// The facts of knowing_images. These tell nothing, so that shared code asks the problem.
HF_CONSTEXPR int kUnknown = -1;

struct NoFacts {
  HF_KNOWN(int, x, kUnknown)
  HF_KNOWN(int, y, kUnknown)
  HF_KNOWN(int, grad_x, kUnknown)
  HF_KNOWN(int, grad_y, kUnknown)
  HF_KNOWN(int, mask, kUnknown)
  HF_KNOWN(int, multiplier, kUnknown)
  HF_KNOWN(int, pixel_weight, kUnknown)
  HF_KNOWN(int, border, kUnknown)
  HF_KNOWN(int, pixel_loss, kUnknown)
  HF_KNOWN(int, selects, kUnknown)
  HF_KNOWN(bool, pooled, true)  // whether it may be one of MS-SSIM's coarser scales

  // Only a kernel that composites has these.
  HF_KNOWN(int, alpha, kUnknown)
  HF_KNOWN(int, target_alpha, kUnknown)
  HF_KNOWN(int, backdrop, kUnknown)
  HF_KNOWN(int, render_mask, kUnknown)
  HF_KNOWN(int, mixed, kUnknown)
  HF_KNOWN(int, clamps, kUnknown)
};

template <class Value>
HF_FUNCTION Value known_or(int fact, Value given) {
  return fact == kUnknown ? given : Value(fact);
}

// `Images` is how many can have a gradient. Without `Extras` a kernel has no trainer's additions,
// but those that `Facts` tells of; and without `Composites` none of compositing/steps.h.
template <bool Masked = true, bool Extras = true, bool Maps = true, int Images = 3,
          class Facts = NoFacts, bool Composites = Extras>
struct Serves {
  enum : int32_t { kMasked = Masked, kExtras = Extras, kMaps = Maps, kImages = Images };
  // Test this before `composites` to read any layers: code that a constant rules out takes no time
  // to compile.
  enum : int32_t { kComposites = Composites };

  static HF_FUNCTION bool has(HF_CONSTANT Layout& extra) { return Extras && present(extra); }
  static HF_FUNCTION bool may_be_pooled() { return Facts::pooled(); }
  static HF_FUNCTION Border border(Border given) { return known_or(Facts::border(), given); }

  // Each of these is kAbsent if the call has no such tensor.
  static HF_FUNCTION Element mask_type(HF_CONSTANT Layout& mask) {
    return Masked ? known_or(Facts::mask(), mask.type) : kAbsent;
  }
  static HF_FUNCTION Element multiplier_type(HF_CONSTANT Layout& multiplier) {
    return known_or(Facts::multiplier(), Extras ? multiplier.type : kAbsent);
  }
  static HF_FUNCTION Element weight_type(HF_CONSTANT Layout& weights) {
    return known_or(Facts::pixel_weight(), Extras ? weights.type : kAbsent);
  }
  static HF_FUNCTION Element type_of(Image image, HF_CONSTANT Layout& layout) {
    return known_or(fact_of(image, Facts::x(), Facts::y()), layout.type);
  }
  static HF_FUNCTION Element gradient_type_of(Image image, HF_CONSTANT Layout& layout) {
    return known_or(fact_of(image, Facts::grad_x(), Facts::grad_y()), layout.type);
  }

  template <class Real>
  static HF_FUNCTION Penalty<Real> penalty(HF_CONSTANT Problem<Real>& problem, Real range) {
    return {known_or(Facts::pixel_loss(), Extras ? problem.pixel_loss : kL1),
            known_or<int>(Facts::selects(), Extras ? problem.selects : 0) != 0, range,
            problem.pixel_eps};
  }

  template <class Real>
  static HF_FUNCTION bool composites(HF_CONSTANT Problem<Real>& problem) {
    return Composites && (knows_recipe() || problem.composites != 0);
  }

  // Of a kernel that has the facts.
  static HF_FUNCTION Recipe known_recipe() {
    if (!Composites) return {kAbsent, kAbsent, kAbsent, kAbsent, 0, 0};
    return {Element(Steps::alpha()),
            Element(Steps::target_alpha()),
            Element(Steps::backdrop()),
            Element(Steps::render_mask()),
            Steps::mixed(),
            Steps::clamps()};
  }

  template <class Real>
  static HF_FUNCTION Recipe recipe(HF_CONSTANT Problem<Real>& problem) {
    if (!Composites || knows_recipe()) return known_recipe();
    HF_CONSTANT Recipe& given = problem.compositing.recipe;
    return {given.alpha, given.target_alpha, given.backdrop, given.mask, given.mixed, given.clamps};
  }

 private:
  using Steps = Conditional<Composites, Facts, NoFacts>;

  static HF_FUNCTION bool knows_recipe() { return Steps::mixed() != kUnknown; }
  static HF_FUNCTION int fact_of(Image image, int of_x, int of_y) {
    return image == kImageY ? of_y : (Extras && image == kImageAdjusted ? kUnknown : of_x);
  }
};

}  // namespace similarity
}  // namespace halofuse
