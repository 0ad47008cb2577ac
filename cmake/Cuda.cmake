# Decides whether to build the CUDA kernels (HALOFUSE_WITH_CUDA), and for which GPUs. pip hides a
# build's output, so the library itself carries the reason for leaving them out
# (HALOFUSE_CUDA_OBSTACLE).

include(${CMAKE_CURRENT_LIST_DIR}/CudaChoice.cmake)

set(HALOFUSE_CUDA "AUTO" CACHE STRING "Build the CUDA kernels: ON, OFF, or AUTO if they can run")
set(halofuse_cuda_wanted "${HALOFUSE_CUDA}")
if(HALOFUSE_CUDA STREQUAL "AUTO" AND NOT "$ENV{HALOFUSE_CUDA}" STREQUAL "")
  string(TOUPPER "$ENV{HALOFUSE_CUDA}" halofuse_cuda_wanted)
endif()

# nvcc's default, which enable_language leaves in the cache, is no choice of the user's.
set(halofuse_chooses OFF)
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND "$ENV{CUDAARCHS}" STREQUAL "")
  set(halofuse_chooses ON)
elseif(NOT PROJECT_IS_TOP_LEVEL
       AND CMAKE_CUDA_ARCHITECTURES MATCHES "^(52|${HALOFUSE_NVCC_DEFAULT})$")
  set(halofuse_chooses ON)
endif()

set(HALOFUSE_CUDA_OBSTACLE "")
if(APPLE)
  set(HALOFUSE_CUDA_OBSTACLE "macOS has no CUDA. Use the device mps, or move to an NVIDIA GPU")
elseif(NOT halofuse_cuda_wanted)
  set(HALOFUSE_CUDA_OBSTACLE "HALOFUSE_CUDA was OFF. For an NVIDIA GPU, unset it")
else()
  if(CMAKE_CUDA_COMPILER)
    list(GET CMAKE_CUDA_COMPILER 0 halofuse_nvcc)
  elseif(NOT "$ENV{CUDACXX}" STREQUAL "")
    get_filename_component(halofuse_nvcc "$ENV{CUDACXX}" PROGRAM PROGRAM_ARGS halofuse_unused)
  else()
    find_program(halofuse_nvcc nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
                 PATH_SUFFIXES bin NO_CACHE)
    set(ENV{CUDACXX} "${halofuse_nvcc}")
  endif()
  halofuse_choose_architectures("${halofuse_nvcc}" ${halofuse_chooses} halofuse_architectures
                                HALOFUSE_CUDA_OBSTACLE)
  if(NOT halofuse_nvcc)
    unset(ENV{CUDACXX})
  endif()
endif()

if(NOT HALOFUSE_CUDA_OBSTACLE)
  # The nvcc that pip installs looks for its runtime in lib64, and has it in lib.
  get_filename_component(halofuse_toolkit "${halofuse_nvcc}/../.." ABSOLUTE)
  if(EXISTS "${halofuse_toolkit}/lib/libcudart_static.a")
    string(JOIN ":" halofuse_library_path "${halofuse_toolkit}/lib" $ENV{LIBRARY_PATH})
    set(ENV{LIBRARY_PATH} "${halofuse_library_path}")
  endif()
  if(NOT CMAKE_CUDA_COMPILER)
    unset(CMAKE_CUDA_COMPILER CACHE)  # An earlier failure may have been mended since.
  endif()
  include(CheckLanguage)
  check_language(CUDA)
  if(NOT CMAKE_CUDA_COMPILER AND CMAKE_GENERATOR MATCHES "Visual Studio")
    string(CONCAT HALOFUSE_CUDA_OBSTACLE "Visual Studio has no CUDA integration. In its x64 Native "
                  "Tools prompt, set CMAKE_GENERATOR to Ninja, which needs none")
  elseif(NOT CMAKE_CUDA_COMPILER)
    string(CONCAT HALOFUSE_CUDA_OBSTACLE "nvcc could not build a program. If it refuses "
                  "${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}, name an older compiler "
                  "in CUDAHOSTCXX")
  endif()
endif()

if(HALOFUSE_CUDA_OBSTACLE)
  if(halofuse_cuda_wanted AND NOT halofuse_cuda_wanted STREQUAL "AUTO")
    message(FATAL_ERROR "HALOFUSE_CUDA is ON, but ${HALOFUSE_CUDA_OBSTACLE}.")
  endif()
  message(STATUS "halofuse: no CUDA kernels, because ${HALOFUSE_CUDA_OBSTACLE}.")
  set(HALOFUSE_WITH_CUDA OFF)
  return()
endif()

set(HALOFUSE_WITH_CUDA ON)
if(halofuse_chooses)
  # A parent that enables CUDA after us needs nvcc's default in the cache, where only the first
  # enable_language puts it.
  if(NOT PROJECT_IS_TOP_LEVEL AND NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
    enable_language(CUDA)
    set(HALOFUSE_NVCC_DEFAULT "${CMAKE_CUDA_ARCHITECTURES}" CACHE INTERNAL "")
  endif()
  set(CMAKE_CUDA_ARCHITECTURES ${halofuse_architectures})
endif()
enable_language(CUDA)

# Left to itself, FindCUDAToolkit prefers any runtime in a system folder to nvcc's own.
foreach(halofuse_variable CUDA_CUDART CUDA_cudart_static_LIBRARY)
  find_library(${halofuse_variable} cudart_static NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH
               PATHS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES})
endforeach()
message(STATUS "halofuse: CUDA kernels for ${CMAKE_CUDA_ARCHITECTURES}")
