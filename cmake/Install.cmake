# The package that find_package(halofuse) finds. It is the component "cpp", which the wheel leaves
# out, and it holds no absolute path.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/halofuse)

install(TARGETS halofuse EXPORT halofuse-targets
        ARCHIVE COMPONENT cpp
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/halofuse TYPE INCLUDE COMPONENT cpp)
install(FILES LICENSE docs/cpp.md DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/halofuse
        COMPONENT cpp)
install(EXPORT halofuse-targets NAMESPACE halofuse:: DESTINATION ${package_folder} COMPONENT cpp)

configure_file(cmake/halofuse-config.cmake.in package/halofuse-config.cmake @ONLY)
# Before 1.0, a new minor version may change the API.
write_basic_package_version_file(${PROJECT_BINARY_DIR}/package/halofuse-config-version.cmake
                                 COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/package/halofuse-config.cmake
              ${PROJECT_BINARY_DIR}/package/halofuse-config-version.cmake
        DESTINATION ${package_folder} COMPONENT cpp)
