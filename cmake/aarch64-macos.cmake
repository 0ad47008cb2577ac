# A toolchain file for macOS on Arm, with Zig's Clang and its copies of libc++ and Apple's headers.
set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_PROCESSOR arm64)
set(CMAKE_C_COMPILER python-zig cc -target aarch64-macos.13.0)
set(CMAKE_CXX_COMPILER python-zig c++ -target aarch64-macos.13.0)

# Where <math.h> comes first, these headers leave FLT_MAX undefined.
set(CMAKE_CXX_FLAGS_INIT "-include float.h")

find_program(zig python-zig REQUIRED)
set(CMAKE_CXX_ARCHIVE_CREATE "\"${zig}\" ar qcs <TARGET> <OBJECTS>")
set(CMAKE_CXX_ARCHIVE_FINISH "")
set(CMAKE_INSTALL_NAME_TOOL true)  # CMake insists on one, though nothing here is installed.
