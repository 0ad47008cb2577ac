// NVRTC or hipRTC, whose functions differ only in their prefix. Neither needs a GPU.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "backends/shared_library.h"

namespace halofuse {

// Where the caller's packages keep their libraries: see `search_for_compilers_in`.
std::vector<std::filesystem::path> compiler_folders();

struct Compiler {
  SharedLibrary library;
  std::string prefix;  // of its functions
  std::string name;    // with its version
  std::vector<std::string> options = {};
  std::string output = {};  // as its functions name it, such as "CUBIN"

  std::filesystem::path file() const { return library.file_of(prefix + "CompileProgram"); }

  // The program's code, from the cache if that has it. Throws BackendError with the log.
  std::string code_of(const std::string& program) const;
};

}  // namespace halofuse
