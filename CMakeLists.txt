cmake_minimum_required(VERSION 3.24)
project(halofuse VERSION 0.2.0 LANGUAGES CXX)

option(HALOFUSE_INSTALL "Install the library, its headers and its CMake package"
       ${PROJECT_IS_TOP_LEVEL})
option(HALOFUSE_PYTHON "Build the Python extension" OFF)
option(HALOFUSE_TESTS "Build the C++ tests" OFF)
option(HALOFUSE_SANITIZE "For tests: build with AddressSanitizer and UBSan" OFF)
option(HALOFUSE_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

# The CUDA back end needs nothing to build, so it is there wherever NVIDIA has a driver.
if(APPLE)
  set(halofuse_cuda_FOUND OFF CACHE INTERNAL "")
else()
  set(halofuse_cuda_FOUND ON CACHE INTERNAL "")
endif()

include(cmake/Compilers.cmake)
add_subdirectory(src)

if(HALOFUSE_INSTALL)
  include(cmake/Install.cmake)
endif()
if(HALOFUSE_PYTHON)
  add_subdirectory(bindings)
endif()
if(HALOFUSE_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
endif()
