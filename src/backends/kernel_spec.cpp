#include "backends/kernel_spec.h"

#include <functional>
#include <sstream>

#include "backends/sources.h"
#include "halofuse/tensor.h"

namespace halofuse {
namespace {

using Kind = KernelSpec::Kind;

std::string_view type_of(Kind kind) {
  return kind == Kind::integer ? "int" : kind == Kind::boolean ? "bool" : "Element";
}

}  // namespace

std::size_t KernelSpec::hash() const {
  std::size_t hash = std::hash<std::string_view>{}(name);
  for (const Setting& setting : settings) hash = 31 * hash + setting.value + setting.text.size();
  return hash;
}

std::string KernelSpec::configuration() const {
  std::ostringstream out;
  for (const Setting& setting : settings) {
    const bool is_flag = setting.kind == Kind::boolean;
    const bool is_element = setting.kind == Kind::element;
    if ((is_flag && setting.value == 0) || (is_element && setting.value == kAbsent)) continue;
    out << (out.tellp() > 0 ? " " : "") << setting.name;
    if (is_element) {
      out << '=' << name_of(static_cast<DType>(setting.value));
    } else if (!is_flag) {
      out << '=' << (setting.text.empty() ? std::to_string(setting.value) : setting.text);
    }
  }
  return out.str();
}

std::string KernelSpec::program(std::string_view entry, std::size_t parameter_bytes,
                                std::string_view definitions) const {
  std::ostringstream constants;
  std::ostringstream facts;
  for (const Setting& setting : settings) {
    const std::string_view its_type = type_of(setting.kind);
    const std::string value = std::to_string(setting.value);  // whatever the program's locale
    if (setting.kind == Kind::type) {
      constants << "using " << setting.name << " = " << setting.text << ";\n";
    } else if (setting.is_fact) {
      facts << "  HF_KNOWN(" << its_type << ", " << setting.name << ", " << value << ")\n";
    } else {
      constants << "HF_CONSTEXPR " << its_type << ' ' << setting.name << " = " << its_type << '('
                << value << ");\n";
    }
  }
  std::ostringstream out;
  out << definitions << joined_sources({entry, header}) << "#line 1 \"" << name << "\"\n"
      << "namespace halofuse {\nnamespace configured {\n"
      << constants.str() << "struct Known {\n"
      << facts.str() << "};\nusing Kernel = " << type << ";\n"
      << "static_assert(sizeof(Kernel::Parameters) == " << std::to_string(parameter_bytes)
      << ", \"the host passes other parameters\");\n}\n}\n"
      << "HF_ENTRY(" << name << ", halofuse::configured::Kernel)\n";
  return out.str();
}

}  // namespace halofuse
