# An operator needs no entry here. In its folder, .simd.cpp files are compiled once for each
# instruction set, and other .cpp files once. Headers are also kept as text, from which the library
# compiles its GPU kernels as it runs.
file(GLOB_RECURSE host_sources CONFIGURE_DEPENDS *.cpp)
file(GLOB_RECURSE simd_sources CONFIGURE_DEPENDS *.simd.cpp)
list(REMOVE_ITEM host_sources ${simd_sources})
file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.h *.cuh)
list(FILTER kernel_sources EXCLUDE REGEX "^core/|/cpu/")

set(embedded ${PROJECT_BINARY_DIR}/generated/sources.inc)
list(JOIN kernel_sources "|" kernel_list)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} -DROOT=${CMAKE_CURRENT_SOURCE_DIR} -DSOURCES=${kernel_list}
          -DOUTPUT=${embedded} -P ${PROJECT_SOURCE_DIR}/cmake/EmbedSources.cmake
  DEPENDS ${kernel_sources} ${PROJECT_SOURCE_DIR}/cmake/EmbedSources.cmake
  VERBATIM)
add_custom_target(halofuse_kernel_sources DEPENDS ${embedded})

set(simd_objects "")
foreach(instruction_set IN LISTS HALOFUSE_INSTRUCTION_SETS)
  set(target halofuse_${instruction_set})
  add_library(${target} OBJECT ${simd_sources})
  halofuse_configure_core(${target})
  target_compile_definitions(${target} PRIVATE HALOFUSE_INSTRUCTION_SET=${instruction_set})
  target_compile_options(${target} PRIVATE
                         ${HALOFUSE_KERNEL_FLAGS} ${HALOFUSE_FLAGS_${instruction_set}})
  halofuse_precompile_headers(${target})
  if(HALOFUSE_SANITIZE AND NOT instruction_set STREQUAL baseline)
    # This halves their time. The baseline gives the same source its reports, and the checks that
    # do not depend on a vector's width.
    target_compile_options(${target} PRIVATE -fsanitize-undefined-trap-on-error
      -fno-sanitize=null,pointer-overflow,object-size -fno-sanitize-address-use-after-scope)
  endif()
  list(APPEND simd_objects $<TARGET_OBJECTS:${target}>)
endforeach()
if(HALOFUSE_SANITIZE)
  # So that the form for processors other than x86-64 and 64-bit Arm is tested too.
  target_compile_definitions(halofuse_baseline PRIVATE HALOFUSE_GENERIC_VECTORS)
  # Its structs of vectors are so many that tracking their scopes takes five times as long to compile.
  set_source_files_properties(ops/similarity/volume/cpu/kernel.simd.cpp PROPERTIES
                              COMPILE_OPTIONS -fno-sanitize-address-use-after-scope)
endif()

find_package(Threads REQUIRED)

add_library(halofuse STATIC ${host_sources} ${simd_objects})
add_library(halofuse::halofuse ALIAS halofuse)
add_dependencies(halofuse halofuse_kernel_sources)
halofuse_configure_core(halofuse)
halofuse_precompile_headers(halofuse)
target_compile_features(halofuse INTERFACE cxx_std_17)
target_link_libraries(halofuse PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
set_property(SOURCE backends/version.cpp PROPERTY COMPILE_DEFINITIONS
             HALOFUSE_VERSION="${PROJECT_VERSION}")
