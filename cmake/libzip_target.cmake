# Debian's CMake package for libzip fails unless the zip tools are installed too.
if(NOT TARGET ndtape::libzip)
  find_library(NDTAPE_LIBZIP_LIBRARY zip REQUIRED)
  find_path(NDTAPE_LIBZIP_INCLUDE_DIR zip.h REQUIRED)
  add_library(ndtape::libzip UNKNOWN IMPORTED)
  set_target_properties(ndtape::libzip PROPERTIES
    IMPORTED_LOCATION "${NDTAPE_LIBZIP_LIBRARY}"
    INTERFACE_INCLUDE_DIRECTORIES "${NDTAPE_LIBZIP_INCLUDE_DIR}")
endif()
