include(CMakePackageConfigHelpers)

set(ndtape_config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/ndtape)
install(TARGETS ndtape EXPORT ndtape-targets)
install(DIRECTORY include/ndtape TYPE INCLUDE)
install(EXPORT ndtape-targets NAMESPACE ndtape:: DESTINATION ${ndtape_config_dir})
write_basic_package_version_file(${PROJECT_BINARY_DIR}/ndtape-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/ndtape-config.cmake cmake/openblas_target.cmake cmake/libzip_target.cmake
              ${PROJECT_BINARY_DIR}/ndtape-config-version.cmake
        DESTINATION ${ndtape_config_dir})
install(FILES LICENSE README.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)

# Programs link a static library's dependencies too, whether or not they ask pkg-config for --static.
get_target_property(ndtape_kind ndtape TYPE)
if(ndtape_kind STREQUAL STATIC_LIBRARY)
  set(ndtape_requires "libhwy libhwy-contrib tbb openblas libzip")
endif()
file(RELATIVE_PATH ndtape_to_includes ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/ndtape.pc.in ndtape.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/ndtape.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
