# A wheel for Python 3.12 or later uses the stable ABI, and so serves every later Python too.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
             ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/xla.cpp$")
nanobind_add_module(_core STABLE_ABI NB_STATIC NB_DOMAIN halofuse NB_SUPPRESS_WARNINGS NOMINSIZE
                    ${sources})
halofuse_configure_target(_core)
halofuse_precompile_headers(_core <nanobind/nanobind.h>)
target_link_libraries(_core PRIVATE halofuse)

# JAX's handlers need XLA's headers, which jaxlib ships, and link nothing of it.
execute_process(COMMAND ${Python_EXECUTABLE} -c
                        "import importlib.util as u; print(*u.find_spec('jaxlib').submodule_search_locations)"
                OUTPUT_VARIABLE jaxlib OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_path(xla_headers xla/ffi/api/ffi.h HINTS "${jaxlib}/include" NO_CACHE)
if(xla_headers)
  target_sources(_core PRIVATE xla.cpp)
  set_property(SOURCE xla.cpp PROPERTY COMPILE_OPTIONS
               $<IF:$<CXX_COMPILER_ID:MSVC>,/external:I,-isystem>${xla_headers})
else()
  message(STATUS "halofuse: no JAX front end, because jaxlib is not installed")
endif()

install(TARGETS _core LIBRARY DESTINATION halofuse COMPONENT python)

# The module's types come from importing it, which a cross build cannot.
if(NOT CMAKE_CROSSCOMPILING)
  nanobind_add_stub(_core_types MODULE _core OUTPUT _core.pyi DEPENDS _core
                    PYTHON_PATH $<TARGET_FILE_DIR:_core>)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/_core.pyi DESTINATION halofuse COMPONENT python)
endif()
