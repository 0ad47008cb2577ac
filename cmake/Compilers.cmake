# Settings that all of the project's own targets share, and the instruction sets to compile for.

include(CheckCXXSourceCompiles)

# Asks the compiler rather than the host, which differ in cross and universal builds.
check_cxx_source_compiles("
  #if !defined(__x86_64__) && !defined(_M_X64)
  #error not x86-64
  #endif
  int main() {}" HALOFUSE_WITH_AVX)

set(HALOFUSE_INSTRUCTION_SETS baseline)
if(HALOFUSE_WITH_AVX)
  list(APPEND HALOFUSE_INSTRUCTION_SETS avx2 avx512)
endif()

if(MSVC)
  set(HALOFUSE_FLAGS_avx2 /arch:AVX2)
  set(HALOFUSE_FLAGS_avx512 /arch:AVX512)
  # Without inlining even __forceinline leaves copies, and the linker could hand one that was
  # compiled for AVX-512 to other code. So in a Debug build too; whose checks cannot go with /O2.
  set(HALOFUSE_KERNEL_FLAGS /fp:contract /O2 /Ob2)
  string(REGEX REPLACE "/RTC[1csu]+" "" CMAKE_CXX_FLAGS_DEBUG "${CMAKE_CXX_FLAGS_DEBUG}")
  # The standard's preprocessor, and sources that are UTF-8 whatever the system's code page.
  set(HALOFUSE_FLAGS /W3 /Zc:preprocessor /utf-8 /bigobj /D_CRT_SECURE_NO_WARNINGS)
else()
  set(HALOFUSE_FLAGS_avx2 -mavx2 -mfma)
  set(HALOFUSE_FLAGS_avx512
      -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mprefer-vector-width=512)
  # Fused multiply-adds, and selects that vectorise. Neither reorders a sum or loses a NaN.
  set(HALOFUSE_KERNEL_FLAGS -ffp-contract=fast -fno-trapping-math -fno-math-errno)
  set(HALOFUSE_FLAGS -Wall -Wextra)
  if(MINGW AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # There GCC aligns the stack to 16 bytes, and then spills wider registers as if to more.
    list(APPEND HALOFUSE_KERNEL_FLAGS -Wa,-muse-unaligned-vector-move)
  endif()
endif()

if(NOT PROJECT_IS_TOP_LEVEL)
  # A parent's settings reach this folder. Its headers must not stand in for ours, and its fast math
  # would lose NaNs and undo the compensated sums.
  set_property(DIRECTORY PROPERTY INCLUDE_DIRECTORIES "")
  add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU,Clang,AppleClang>:-fno-fast-math>)
endif()

if(HALOFUSE_SANITIZE)
  set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
  add_compile_options(${sanitizers} -Og -g1 -fno-omit-frame-pointer)
  add_compile_definitions(_GLIBCXX_ASSERTIONS HALOFUSE_KEEP_LOOPS)
  add_link_options(${sanitizers})
endif()

# Parsing the standard headers is half the work of most files. A compiler cache would do better,
# and may refuse a precompiled header; a parent project decides such things for itself.
set(HALOFUSE_PRECOMPILES OFF)
if(PROJECT_IS_TOP_LEVEL AND CMAKE_HOST_SYSTEM_NAME STREQUAL Linux AND NOT CMAKE_CROSSCOMPILING
   AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(HALOFUSE_PRECOMPILES ON)
endif()

# Any further arguments are large headers that most of the target's files include.
function(halofuse_precompile_headers target)
  if(HALOFUSE_PRECOMPILES)
    target_precompile_headers(${target} PRIVATE ${ARGN} <algorithm> <array> <cmath> <functional>
                              <memory> <numeric> <optional> <sstream> <string> <variant> <vector>)
  endif()
endfunction()

function(halofuse_configure_target target)
  set_target_properties(${target} PROPERTIES
    CXX_STANDARD 20
    CXX_STANDARD_REQUIRED ON
    CXX_EXTENSIONS OFF
    CXX_SCAN_FOR_MODULES OFF
    UNITY_BUILD OFF
    POSITION_INDEPENDENT_CODE ON
    CXX_VISIBILITY_PRESET hidden
    COMPILE_WARNING_AS_ERROR ${HALOFUSE_WARNINGS_AS_ERRORS})
  target_compile_options(${target} PRIVATE ${HALOFUSE_FLAGS})
endfunction()

# For a target that is built from files under src/.
function(halofuse_configure_core target)
  halofuse_configure_target(${target})
  target_include_directories(${target}
    PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
    PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_BINARY_DIR}/generated)
  target_compile_definitions(${target} PRIVATE HALOFUSE_WITH_AVX=$<BOOL:${HALOFUSE_WITH_AVX}>)
endfunction()
