# An operator needs no entry here. In its folder, .simd.cpp files are compiled once for each
# instruction set, other .cpp files once, and .cu files by nvcc. Those outside cuda/ list portable
# kernels, and also go into the Metal text. A build without CUDA takes nothing from cuda/.
file(GLOB host_sources CONFIGURE_DEPENDS
     core/*.cpp backends/*.cpp backends/cpu/*.cpp backends/metal/*.cpp units/*.cpp
     ops/*/*.cpp ops/*/*/*.cpp)
file(GLOB_RECURSE simd_sources CONFIGURE_DEPENDS ops/*.simd.cpp)
file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS *.cu)
file(GLOB cuda_host_sources CONFIGURE_DEPENDS ops/*/cuda/*.cpp backends/cuda/runtime.cpp)
file(GLOB_RECURSE metal_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cu)
list(FILTER metal_sources EXCLUDE REGEX "/cuda/")
file(GLOB_RECURSE headers CONFIGURE_DEPENDS *.h)
list(REMOVE_ITEM host_sources ${simd_sources} ${cuda_host_sources})

set(metal_text ${PROJECT_BINARY_DIR}/generated/metal_source.inc)
list(PREPEND metal_sources backends/metal/safe_math.h)
list(JOIN metal_sources "|" metal_list)
add_custom_command(
  OUTPUT ${metal_text}
  COMMAND ${CMAKE_COMMAND} -DROOT=${CMAKE_CURRENT_SOURCE_DIR} -DSOURCES=${metal_list}
          -DOUTPUT=${metal_text} -P ${PROJECT_SOURCE_DIR}/cmake/JoinMetal.cmake
  DEPENDS ${metal_sources} ${headers} ${PROJECT_SOURCE_DIR}/cmake/JoinMetal.cmake
  VERBATIM)
add_custom_target(halofuse_metal_text DEPENDS ${metal_text})

set(simd_objects "")
foreach(instruction_set IN LISTS HALOFUSE_INSTRUCTION_SETS)
  set(target halofuse_${instruction_set})
  add_library(${target} OBJECT ${simd_sources})
  halofuse_configure_core(${target})
  target_compile_definitions(${target} PRIVATE HALOFUSE_INSTRUCTION_SET=${instruction_set})
  target_compile_options(${target} PRIVATE
                         ${HALOFUSE_KERNEL_FLAGS} ${HALOFUSE_FLAGS_${instruction_set}})
  list(APPEND simd_objects $<TARGET_OBJECTS:${target}>)
endforeach()
if(HALOFUSE_SANITIZE)
  # So that the form for processors other than x86-64 and 64-bit Arm is tested too.
  target_compile_definitions(halofuse_baseline PRIVATE HALOFUSE_GENERIC_VECTORS)
endif()

find_package(Threads REQUIRED)

add_library(halofuse STATIC ${host_sources} ${simd_objects})
add_library(halofuse::halofuse ALIAS halofuse)
add_dependencies(halofuse halofuse_metal_text)
halofuse_configure_core(halofuse)
target_compile_features(halofuse INTERFACE cxx_std_17)
target_link_libraries(halofuse PRIVATE Threads::Threads)
target_compile_definitions(halofuse PRIVATE HALOFUSE_WITH_CUDA=$<BOOL:${HALOFUSE_WITH_CUDA}>)
set_property(SOURCE backends/version.cpp PROPERTY COMPILE_DEFINITIONS
             HALOFUSE_VERSION="${PROJECT_VERSION}")

if(NOT HALOFUSE_WITH_CUDA)
  target_sources(halofuse PRIVATE backends/cuda/absent.cpp)
  set_property(SOURCE backends/cuda/absent.cpp PROPERTY COMPILE_DEFINITIONS
               HALOFUSE_CUDA_OBSTACLE="${HALOFUSE_CUDA_OBSTACLE}")
  return()
endif()

target_sources(halofuse PRIVATE ${cuda_sources} ${cuda_host_sources})
if(HALOFUSE_EMULATE_CUDA)
  set(architectures "emulation")
  set(emulation ${PROJECT_SOURCE_DIR}/tests/emulation)
  target_sources(halofuse PRIVATE ${emulation}/fibers.cpp ${emulation}/cuda/runtime.cpp)
  target_include_directories(halofuse PRIVATE ${emulation}/cuda)
  set_source_files_properties(${cuda_sources} PROPERTIES
    LANGUAGE CXX COMPILE_OPTIONS "-O1;-fno-strict-aliasing;-Wno-maybe-uninitialized")
else()
  list(JOIN CMAKE_CUDA_ARCHITECTURES "," architectures)
  find_package(CUDAToolkit REQUIRED)
  target_link_libraries(halofuse PRIVATE CUDA::cudart_static)
  target_compile_options(halofuse PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-Xfatbin=-compress-all>)
  halofuse_share_ptx(halofuse)
endif()
set_property(SOURCE backends/cuda/runtime.cpp PROPERTY COMPILE_DEFINITIONS
             HALOFUSE_CUDA_ARCHITECTURES="${architectures}")
