include(CMakeDependentOption)
find_program(HALOFUSE_CLANG NAMES $ENV{CLANG} clang)
string(COMPARE NOTEQUAL "${HALOFUSE_CLANG}" HALOFUSE_CLANG-NOTFOUND has_clang)
cmake_dependent_option(HALOFUSE_TEST_EMULATION "Also run the C++ tests on emulated GPUs" ${has_clang}
  "CMAKE_SYSTEM_NAME STREQUAL Linux;CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64" OFF)

include(FetchContent)
set(INSTALL_GTEST OFF)
FetchContent_Declare(GTest
  GIT_REPOSITORY https://github.com/google/googletest.git
  GIT_TAG v1.15.2
  GIT_SHALLOW ON
  FIND_PACKAGE_ARGS)
FetchContent_MakeAvailable(GTest)

file(GLOB sources CONFIGURE_DEPENDS *_test.cpp support/*.cpp)
add_executable(halofuse_tests ${sources})
halofuse_configure_target(halofuse_tests)
halofuse_precompile_headers(halofuse_tests <gtest/gtest.h>)
# The one test of an internal piece; the others see the public headers alone.
set_property(SOURCE narrow_floats_test.cpp PROPERTY INCLUDE_DIRECTORIES ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(halofuse_tests PRIVATE halofuse GTest::gtest_main)
include(GoogleTest)
gtest_discover_tests(halofuse_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES)

if(HALOFUSE_TEST_EMULATION)
  add_subdirectory(../emulation emulation)
  target_link_libraries(halofuse_tests PRIVATE halofuse_emulation)
  set_property(SOURCE support/metal_queue.cpp PROPERTY COMPILE_DEFINITIONS HALOFUSE_TEST_EMULATION)

  # The back ends' own workings, on machines that the stand-in for NVIDIA's driver makes up.
  file(GLOB sources CONFIGURE_DEPENDS runtime/*.cpp)
  add_executable(halofuse_runtime_tests ${sources})
  halofuse_configure_core(halofuse_runtime_tests)
  target_compile_definitions(halofuse_runtime_tests PRIVATE
    STAND_IN="$<TARGET_FILE:halofuse_emulation>" SCRATCH="${CMAKE_CURRENT_BINARY_DIR}/scratch")
  target_link_libraries(halofuse_runtime_tests PRIVATE halofuse halofuse_emulation GTest::gtest_main)
  gtest_discover_tests(halofuse_runtime_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
  add_dependencies(halofuse_tests halofuse_runtime_tests)
endif()

if(HALOFUSE_WITH_AVX AND (CMAKE_NM OR MSVC))
  foreach(instruction_set avx2 avx512)
    add_test(NAME ${instruction_set}_code_stays_in_its_namespace
             COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DNAMESPACE=${instruction_set}
                     "-DMSVC_LINKER=$<$<BOOL:${MSVC}>:${CMAKE_LINKER}>"
                     "-DOBJECTS=$<TARGET_OBJECTS:halofuse_${instruction_set}>"
                     -P ${CMAKE_CURRENT_SOURCE_DIR}/CheckSymbols.cmake)
  endforeach()
endif()
