// Writes the shader text, as an application gets it, to the file that is named.
#include <fstream>

#include "halofuse/backends.h"

int main(int count, char** arguments) {
  return count == 2 && std::ofstream(arguments[1]) << halofuse::metal_source() << std::flush ? 0
                                                                                             : 1;
}
