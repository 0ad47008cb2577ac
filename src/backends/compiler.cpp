#include "backends/compiler.h"

#include <atomic>
#include <memory>
#include <sstream>
#include <utility>

#include "backends/cache/cache.h"
#include "backends/process.h"
#include "halofuse/backends.h"
#include "halofuse/error.h"

namespace halofuse {
namespace {

using Folders = std::vector<std::filesystem::path>;
using Program = void*;

// A list is never freed, since another thread may be reading it.
std::atomic<const Folders*> given_folders;

struct Functions {
  const Compiler& compiler;

  SharedLibrary::Symbol named(const std::string& name) const {
    return compiler.library[compiler.prefix + name];
  }

  const char* (*describe)(int status) = named("GetErrorString");
  int (*create)(Program*, const char* text, const char* name, int, const char* const*,
                const char* const*) = named("CreateProgram");
  int (*destroy)(Program*) = named("DestroyProgram");
  int (*compile)(Program, int count, const char* const* options) = named("CompileProgram");

  void check(int status, const std::string& log = "") const {
    if (status != 0)
      throw BackendError("halofuse: " + compiler.name + " reports: " + describe(status) + "\n" +
                         log);
  }

  std::string read(Program program, const std::string& part) const {
    std::size_t size = 0;
    check(
        static_cast<int (*)(Program, std::size_t*)>(named("Get" + part + "Size"))(program, &size));
    std::string bytes(size, '\0');
    if (size > 0)
      check(static_cast<int (*)(Program, char*)>(named("Get" + part))(program, bytes.data()));
    return bytes;
  }
};

// The user's come last, and so prevail.
std::vector<std::string> options_of(const Compiler& compiler) {
  std::vector<std::string> options = compiler.options;
  std::istringstream more(text_of(path_setting("HALOFUSE_COMPILER_OPTIONS").value_or("")));
  for (std::string option; more >> option;) options.push_back(option);
  return options;
}

std::string compile(const Compiler& compiler, const std::vector<std::string>& all_options,
                    const std::string& text) {
  const Functions api = {compiler};
  std::vector<const char*> options;
  options.reserve(all_options.size());
  for (const std::string& option : all_options) options.push_back(option.c_str());

  Program program = nullptr;
  api.check(api.create(&program, text.c_str(), "halofuse.cu", 0, nullptr, nullptr));
  const std::unique_ptr<Program, int (*)(Program*)> owner(&program, api.destroy);
  const int status = api.compile(program, static_cast<int>(options.size()), options.data());
  if (status != 0) api.check(status, api.read(program, "ProgramLog"));
  return api.read(program, compiler.output);
}

}  // namespace

void search_for_compilers_in(std::vector<std::filesystem::path> folders) {
  given_folders = new Folders(std::move(folders));
}

Folders compiler_folders() {
  const Folders* const given = given_folders;
  return given == nullptr ? Folders() : *given;
}

std::string Compiler::code_of(const std::string& program) const {
  // A version has no patch number, but the size of the library tells its builds apart, and unlike
  // its path or date that survives a copy.
  std::error_code ignored;
  std::string key = name + " " + std::to_string(std::filesystem::file_size(file(), ignored));
  const std::vector<std::string> all_options = options_of(*this);
  for (const std::string& option : all_options) key += " " + option;
  return cache::get(key + "\n" + program, [&] { return compile(*this, all_options, program); });
}

}  // namespace halofuse
