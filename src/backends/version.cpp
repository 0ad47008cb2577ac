#include "halofuse/backends.h"

namespace halofuse {

std::string_view version() { return HALOFUSE_VERSION; }

}  // namespace halofuse
