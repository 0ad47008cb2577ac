# A toolchain file for macOS on Arm, with Zig's Clang and its copies of libc++ and Apple's headers.
set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_PROCESSOR arm64)
set(CMAKE_C_COMPILER python-zig cc -target aarch64-macos.13.0)
set(CMAKE_CXX_COMPILER python-zig c++ -target aarch64-macos.13.0)

# With C++20's modules on, these headers define either FLT_MAX or INFINITY, but not both.
set(CMAKE_CXX_FLAGS_INIT "-Xclang -fno-cxx-modules")
set(CMAKE_CXX_LINKER_LAUNCHER bash ${CMAKE_CURRENT_LIST_DIR}/link-with-zig.sh)

find_program(zig python-zig REQUIRED)
set(CMAKE_CXX_ARCHIVE_CREATE "\"${zig}\" ar qcs <TARGET> <OBJECTS>")
set(CMAKE_CXX_ARCHIVE_FINISH "")
set(CMAKE_INSTALL_NAME_TOOL true)  # CMake insists on one, though nothing here is installed.
