include(FetchContent)
set(INSTALL_GTEST OFF)
FetchContent_Declare(GTest
  GIT_REPOSITORY https://github.com/google/googletest.git
  GIT_TAG v1.15.2
  GIT_SHALLOW ON
  FIND_PACKAGE_ARGS)
FetchContent_MakeAvailable(GTest)

file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(halofuse_tests ${sources})
halofuse_configure_target(halofuse_tests)
# The tests of internal pieces include their headers.
target_include_directories(halofuse_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(halofuse_tests PRIVATE halofuse GTest::gtest_main)
add_test(NAME halofuse_tests COMMAND halofuse_tests)

if(HALOFUSE_WITH_AVX AND CMAKE_NM AND NOT MSVC)
  foreach(instruction_set avx2 avx512)
    add_test(NAME ${instruction_set}_code_stays_in_its_namespace
             COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DNAMESPACE=${instruction_set}
                     "-DOBJECTS=$<TARGET_OBJECTS:halofuse_${instruction_set}>"
                     -P ${CMAKE_CURRENT_SOURCE_DIR}/CheckSymbols.cmake)
  endforeach()
endif()
