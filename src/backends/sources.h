// The headers that GPU kernels are compiled from, which the library holds as text.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

namespace halofuse {

// These headers as one text. Each of the project's that they include stands once, ahead of the
// first to include it, whatever `#if` the include is under.
std::string joined_sources(std::initializer_list<std::string_view> headers);

}  // namespace halofuse
