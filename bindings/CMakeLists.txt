find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(_core NB_STATIC NB_DOMAIN halofuse NB_SUPPRESS_WARNINGS ${sources})
halofuse_configure_target(_core)
target_link_libraries(_core PRIVATE halofuse)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  # Our static CUDA runtime must not meet PyTorch's shared one.
  target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)
endif()
install(TARGETS _core LIBRARY DESTINATION halofuse COMPONENT python)
