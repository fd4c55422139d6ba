include(CMakePackageConfigHelpers)

set(ndtape_config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/ndtape)
install(TARGETS ndtape EXPORT ndtape-targets)
install(DIRECTORY include/ndtape TYPE INCLUDE)
install(EXPORT ndtape-targets NAMESPACE ndtape:: DESTINATION ${ndtape_config_dir})
write_basic_package_version_file(${PROJECT_BINARY_DIR}/ndtape-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/ndtape-config.cmake cmake/openblas_target.cmake cmake/libzip_target.cmake
              ${PROJECT_BINARY_DIR}/ndtape-config-version.cmake
        DESTINATION ${ndtape_config_dir})
