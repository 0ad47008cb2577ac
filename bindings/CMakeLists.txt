# A wheel for Python 3.12 or later uses the stable ABI, and so serves every later Python too.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
             ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(_core STABLE_ABI NB_STATIC NB_DOMAIN halofuse NB_SUPPRESS_WARNINGS NOMINSIZE
                    ${sources})
halofuse_configure_target(_core)
target_link_libraries(_core PRIVATE halofuse)
install(TARGETS _core LIBRARY DESTINATION halofuse COMPONENT python)

# The module's types come from importing it, which a cross build cannot.
if(NOT CMAKE_CROSSCOMPILING)
  nanobind_add_stub(_core_types MODULE _core OUTPUT _core.pyi DEPENDS _core
                    PYTHON_PATH $<TARGET_FILE_DIR:_core>)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/_core.pyi DESTINATION halofuse COMPONENT python)
endif()
