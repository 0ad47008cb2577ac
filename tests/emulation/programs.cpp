#include "programs.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <sstream>
#include <stdexcept>

namespace emulation {
namespace {

thread_local const int* current_facts;

// "  HF_KNOWN(Element, x, 4)" becomes "  HF_KNOWN(Element, x, emulated_fact(0))".
std::string without_facts(std::string_view text, std::vector<int>& facts) {
  const std::size_t start = text.rfind("struct Known {");
  std::string source(text.substr(0, start));
  std::istringstream lines{std::string(text.substr(start))};
  for (std::string line; std::getline(lines, line); source += line + '\n') {
    if (!line.starts_with("  HF_KNOWN(")) continue;
    const std::size_t value = line.rfind(' ') + 1;
    const std::string index = std::to_string(facts.size());
    facts.push_back(std::stoi(line.substr(value)));
    line.replace(value, std::string::npos, "emulated_fact(" + index + "))");
  }
  return source;
}

void build(const std::string& source, std::string_view script, const std::string& stem) {
  const int lock = open((stem + ".lock").c_str(), O_CREAT | O_RDWR | O_CLOEXEC, 0600);
  flock(lock, LOCK_EX);
  bool is_built = std::filesystem::exists(stem + ".so");
  if (!is_built) {
    std::ofstream(stem + ".source") << source;
    const std::string command = "sh '" EMULATION_FOLDER "/" + std::string(script) + "' '" + stem +
                                ".source' '" + stem + ".new' 2>'" + stem + ".log'";
    is_built = std::system(command.c_str()) == 0;  // NOLINT: the tests' own script
    if (is_built) std::filesystem::rename(stem + ".new", stem + ".so");
  }
  close(lock);
  if (is_built) return;
  std::ostringstream log;
  log << std::ifstream(stem + ".log").rdbuf();
  throw std::runtime_error(log.str().substr(0, 4000));
}

}  // namespace

void Program::take_effect() const { current_facts = facts.data(); }

Program load_program(std::string_view text, std::string_view script) {
  // Programs find what they call here among the process's global symbols.
  Dl_info self = {};
  dladdr(reinterpret_cast<void*>(load_program), &self);
  dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);

  Program program = {};
  const std::string source = without_facts(text, program.facts);
  const std::string stem = EMULATION_CACHE "/" + std::to_string(std::hash<std::string>{}(source));
  std::filesystem::create_directories(EMULATION_CACHE);
  build(source, script, stem);
  program.library = dlopen((stem + ".so").c_str(), RTLD_NOW);
  if (program.library == nullptr) throw std::runtime_error(dlerror());  // NOLINT(*-mt-unsafe)
  return program;
}

}  // namespace emulation

extern "C" int emulated_fact(int index) { return emulation::current_facts[index]; }
