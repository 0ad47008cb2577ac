// From the caller's axes to the five that kernels see.
#pragma once

#include <optional>
#include <string_view>

#include "core/check.h"
#include "halofuse/reduction.h"
#include "halofuse/shape_rule.h"
#include "halofuse/tensor.h"
#include "halofuse/window.h"
#include "portable/border.h"
#include "portable/layout.h"

namespace halofuse {

constexpr Layout kNoLayout = {0, 0, 0, 0, 0, kAbsent};

inline Element element_of(DType dtype) { return static_cast<Element>(dtype); }
inline Border border_of(Padding padding) { return static_cast<Border>(padding); }

// Kernels never write through the pointer of an input.
template <class View>
std::uint8_t* bytes_of(const View& view) {
  return static_cast<std::uint8_t*>(const_cast<void*>(static_cast<const void*>(view.data)));
}

template <class View>
std::uint8_t* bytes_of(const std::optional<View>& view) {
  return view ? bytes_of(*view) : nullptr;
}

// Which of a tensor's axes plays each part; -1 if none does.
struct ImageAxes {
  int image = -1;
  int channel = -1;
  int slice = -1;
  int row = -1;
  int column = -1;

  // Checks that the shape is that of an image (two spatial axes) or a volume (three), with or
  // without channel and batch axes.
  static ImageAxes of(const Checker& check, std::string_view name, const Dims& shape,
                      int spatial_rank, bool channels_last);

  Extents extents(const Dims& shape) const;
  Layout layout(const InputView& view) const;

  template <class View>
  Layout layout(const std::optional<View>& view) const {
    return view ? layout(InputView(*view)) : kNoLayout;
  }

  Dims spatial_shape(const Dims& shape) const;

  // The images' shape, with any `margins`, one for each spatial axis, taken off both ends.
  ShapeRule shrunk(const Dims& margins) const;

  // The shape of a metric of the images. Its map is `shrunk(margins)`.
  ShapeRule reduced(Reduction reduction, const Dims& margins = {}) const;

  // Checks a tensor that has a number for each pixel of images of this shape. It has their spatial
  // shape, with or without their batch axis; or their rank, and a shape that broadcasts to theirs.
  Layout weights_layout(const Checker& check, std::string_view name, const InputView& weights,
                        const Dims& shape) const;

  Layout mask_layout(const Checker& check, const std::optional<InputView>& mask, const Dims& shape,
                     const Context& context) const;

  // Checks a data range on the device: a scalar, or a number for each of the images.
  Layout range_layout(const Checker& check, const std::optional<InputView>& range,
                      const Dims& shape, const Context& context) const;
};

}  // namespace halofuse
