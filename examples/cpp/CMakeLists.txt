# A project of its own. It finds an installed halofuse, or builds a checkout:
#
#   cmake -S examples/cpp -B build/example -DCMAKE_PREFIX_PATH=<where halofuse is installed>
#   cmake -S examples/cpp -B build/example -DHALOFUSE_CHECKOUT=<the checkout's absolute path>
cmake_minimum_required(VERSION 3.24)
project(halofuse_example LANGUAGES CXX)

if(HALOFUSE_CHECKOUT)
  add_subdirectory(${HALOFUSE_CHECKOUT} halofuse)
else()
  find_package(halofuse 0.2 REQUIRED)
endif()

add_executable(loss_on_cpu loss_on_cpu.cpp)
target_link_libraries(loss_on_cpu PRIVATE halofuse::halofuse)

# halofuse needs no toolkit. This program does, for its own stream and memory.
find_package(CUDAToolkit QUIET)
if(CUDAToolkit_FOUND)
  add_executable(loss_on_cuda loss_on_cuda.cpp)
  target_link_libraries(loss_on_cuda PRIVATE halofuse::halofuse CUDA::cudart_static)
endif()
