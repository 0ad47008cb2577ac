// Names a GPU kernel and what it is compiled for. This one
//
//   KernelSpec("blur", "ops/filter/gpu/blur.h", "filter::Blur<Real, radius, Known>")
//       .with_real<float>().with("radius", 3).knowing("input", kUint8)
//
// becomes the header, with all that it includes, and then
//
//   using Real = float;
//   constexpr int radius = 3;
//   struct Known { static Element input() { return kUint8; } };
//   using Kernel = filter::Blur<Real, radius, Known>;
//
// A constant may size an array or choose a type. A fact is a function, so it can only fold a
// branch, and an emulator compiles one kernel for all its values. Sizes, strides and numbers are
// neither: they are parameters, so that a new image compiles nothing.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "portable/element.h"

namespace halofuse {

// Every string must last as long as the process, as a literal does.
struct KernelSpec {
  enum class Kind : int32_t { type, integer, boolean, element };

  struct Setting {
    std::string_view name;
    Kind kind;
    bool is_fact;
    int value;
    std::string_view text;  // of a type, or a name for a number

    bool operator==(const Setting&) const = default;
  };

  std::string_view name;  // of the entry point
  std::string_view header;
  std::string_view type;  // within namespace halofuse
  std::vector<Setting> settings;

  KernelSpec(std::string_view name, std::string_view header, std::string_view type)
      : name(name), header(header), type(type) {}

  KernelSpec& with_type(std::string_view alias, std::string_view meaning) {
    return add({alias, Kind::type, false, 0, meaning});
  }

  template <class Real>
  KernelSpec& with_real() {
    return with_type("Real", std::is_same_v<Real, double> ? "double" : "float");
  }

  // These two take an int, a bool or an Element. `explain` shows any label in place of the number.
  template <class Value>
  KernelSpec& with(std::string_view constant, Value value, std::string_view label = {}) {
    return add({constant, kind_of(value), false, value, label});
  }

  template <class Value>
  KernelSpec& knowing(std::string_view fact, Value value, std::string_view label = {}) {
    return add({fact, kind_of(value), true, value, label});
  }

  bool operator==(const KernelSpec&) const = default;
  std::size_t hash() const;

  // As `explain` shows it: "Real=float radius=3 masked input=uint8", less what is false or absent.
  std::string configuration() const;

  // A whole program, with no includes left but the standard ones. `entry` is a header that defines
  // HF_ENTRY(name, Kernel), and `parameter_bytes` is what the host will pass.
  std::string program(std::string_view entry, std::size_t parameter_bytes,
                      std::string_view definitions = {}) const;

 private:
  static Kind kind_of(int /*value*/) { return Kind::integer; }
  static Kind kind_of(bool /*value*/) { return Kind::boolean; }
  static Kind kind_of(Element /*value*/) { return Kind::element; }

  KernelSpec& add(const Setting& setting) {
    constexpr std::size_t kUsualMost = 24;
    settings.reserve(kUsualMost);
    settings.push_back(setting);
    return *this;
  }
};

}  // namespace halofuse
