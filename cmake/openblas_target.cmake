# Debian's OpenBLAS package sets variables and defines no target.
if(NOT TARGET ndtape::openblas)
  add_library(ndtape::openblas INTERFACE IMPORTED)
  set_target_properties(ndtape::openblas PROPERTIES
    INTERFACE_INCLUDE_DIRECTORIES "${OpenBLAS_INCLUDE_DIRS}"
    INTERFACE_LINK_LIBRARIES "${OpenBLAS_LIBRARIES}")
endif()
