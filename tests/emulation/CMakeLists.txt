# The stand-ins for GPUs, as one library. tests/support/emulator.py builds the same for Python.
set(HALOFUSE_EMULATION_CACHE ${CMAKE_CURRENT_BINARY_DIR}/programs
    CACHE PATH "Where the tests keep the kernels that they compile for the CPU")

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(halofuse_emulation SHARED ${sources})
halofuse_configure_target(halofuse_emulation)
set_property(TARGET halofuse_emulation PROPERTY CXX_VISIBILITY_PRESET default)
target_include_directories(halofuse_emulation INTERFACE ..)
target_link_options(halofuse_emulation PRIVATE -Wl,-Bsymbolic-functions)
target_link_libraries(halofuse_emulation PRIVATE ${CMAKE_DL_LIBS})
set_property(SOURCE programs.cpp PROPERTY COMPILE_DEFINITIONS
             EMULATION_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}"
             EMULATION_CACHE="${HALOFUSE_EMULATION_CACHE}")
