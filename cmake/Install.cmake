# The package that find_package(halofuse) finds, which holds no absolute path. It is the component
# "cpp"; and in the component "python" it lies inside the Python package.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

configure_file(cmake/halofuse-config.cmake.in package/halofuse-config.cmake @ONLY)
# Before 1.0, a new minor version may change the API.
write_basic_package_version_file(${PROJECT_BINARY_DIR}/package/halofuse-config-version.cmake
                                 COMPATIBILITY SameMinorVersion)

function(halofuse_install_package component libraries headers)
  set(folder ${libraries}/cmake/halofuse)
  install(TARGETS halofuse EXPORT halofuse-${component}
          ARCHIVE DESTINATION ${libraries} COMPONENT ${component}
          INCLUDES DESTINATION ${headers})
  install(DIRECTORY include/halofuse DESTINATION ${headers} COMPONENT ${component})
  install(EXPORT halofuse-${component} NAMESPACE halofuse:: FILE halofuse-targets.cmake
          DESTINATION ${folder} COMPONENT ${component})
  install(FILES ${PROJECT_BINARY_DIR}/package/halofuse-config.cmake
                ${PROJECT_BINARY_DIR}/package/halofuse-config-version.cmake
          DESTINATION ${folder} COMPONENT ${component})
endfunction()

halofuse_install_package(cpp ${CMAKE_INSTALL_LIBDIR} ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES LICENSE docs/cpp.md DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/halofuse
        COMPONENT cpp)
if(HALOFUSE_PYTHON)
  halofuse_install_package(python halofuse/lib halofuse/include)
endif()
