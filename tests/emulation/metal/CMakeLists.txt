# The text of metal_source(), compiled for the CPU, in a library with the executor. The C++ tests
# load it where an application would call newLibraryWithSource.

if(NOT HALOFUSE_CLANG)
  message(FATAL_ERROR "The Metal executor needs Clang 14 or later, as `clang` or in $CLANG. "
                      "-DHALOFUSE_TEST_METAL=OFF builds the tests without it.")
endif()

add_executable(halofuse_write_metal_source write_source.cpp)
halofuse_configure_target(halofuse_write_metal_source)
target_link_libraries(halofuse_write_metal_source PRIVATE halofuse)

set(here ${CMAKE_CURRENT_SOURCE_DIR})
add_custom_command(
  OUTPUT kernels.metal
  COMMAND halofuse_write_metal_source newest.metal
  COMMAND ${CMAKE_COMMAND} -E copy_if_different newest.metal kernels.metal
  DEPENDS halofuse_write_metal_source
  VERBATIM)
# Threadgroup variables are the only writable data, and the executor poisons them.
add_custom_command(
  OUTPUT kernels.o
  COMMAND ${HALOFUSE_CLANG} @${here}/clang-flags.txt -I${here} -c kernels.metal -o kernels.o
  COMMAND ${CMAKE_OBJCOPY} --rename-section .bss=threadgroup_memory kernels.o
  DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/kernels.metal clang-flags.txt metal_stdlib
  VERBATIM)

add_library(halofuse_metal_executor MODULE executor.cpp ../fibers.cpp kernels.o)
halofuse_configure_target(halofuse_metal_executor)
set_property(TARGET halofuse_metal_executor PROPERTY CXX_VISIBILITY_PRESET default)
