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

const int* current_facts;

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

std::string text_of(const std::filesystem::path& file) {
  std::ostringstream text;
  text << std::ifstream(file).rdbuf();
  return text.str();
}

// Of all that a language's script reads beside the program.
std::size_t hash_of_tools(const std::string& folder) {
  std::size_t hash = std::hash<std::string>{}(text_of(EMULATION_FOLDER "/fibers.h"));
  for (const auto& file : std::filesystem::directory_iterator(folder)) {
    if (file.path().extension() != ".cpp") hash += std::hash<std::string>{}(text_of(file));
  }
  return hash;
}

void build(const std::string& source, const std::string& folder, const std::string& stem) {
  const int lock = open((stem + ".lock").c_str(), O_CREAT | O_RDWR | O_CLOEXEC, 0600);
  flock(lock, LOCK_EX);
  bool is_built = std::filesystem::exists(stem + ".so");
  if (!is_built) {
    std::ofstream(stem + ".source") << source;
    const std::string command = "sh '" + folder + "/compile.sh' '" + stem + ".source' '" + stem +
                                ".new' 2>'" + stem + ".log'";
    is_built = std::system(command.c_str()) == 0;  // NOLINT: the tests' own script
    if (is_built) std::filesystem::rename(stem + ".new", stem + ".so");
  }
  close(lock);
  if (!is_built) throw std::runtime_error(text_of(stem + ".log").substr(0, 4000));
}

}  // namespace

std::unique_lock<std::mutex> Program::take_effect() const {
  static std::mutex mutex;
  std::unique_lock lock(mutex);
  current_facts = facts.data();
  return lock;
}

Program load_program(std::string_view text, std::string_view language) {
  // Programs find what they call here among the process's global symbols.
  Dl_info self = {};
  dladdr(reinterpret_cast<void*>(load_program), &self);
  dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);

  Program program = {};
  const std::string source = without_facts(text, program.facts);
  const std::string folder = EMULATION_FOLDER "/" + std::string(language);
  const std::string stem = EMULATION_CACHE "/" +
                           std::to_string(hash_of_tools(folder) + std::hash<std::string>{}(source));
  std::filesystem::create_directories(EMULATION_CACHE);
  build(source, folder, stem);
  program.library = dlopen((stem + ".so").c_str(), RTLD_NOW);
  if (program.library == nullptr) throw std::runtime_error(dlerror());  // NOLINT(*-mt-unsafe)
  return program;
}

}  // namespace emulation

extern "C" int emulated_fact(int index) { return emulation::current_facts[index]; }
