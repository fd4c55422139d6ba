# ndtape passes 32-bit sizes and pivots. An ILP64 OpenBLAS has the same symbols, and would read and write past them.
block()
  set(source [[
    #include <cblas.h>
    #include <string.h>
    static_assert(sizeof(blasint) == 4, "the headers are for 64-bit integers");
    int main() { return strstr(openblas_get_config(), "USE64BITINT") ? 64 : 0; }
  ]])
  set(probe SOURCE_FROM_VAR blas_integers.cpp source NO_CACHE LINK_LIBRARIES ndtape::openblas)
  if(CMAKE_CROSSCOMPILING)
    try_compile(built ${probe} OUTPUT_VARIABLE log)
  else()
    try_run(status built ${probe} COMPILE_OUTPUT_VARIABLE log)
  endif()
  if(status EQUAL 64 OR (NOT built AND log MATCHES "headers are for 64-bit"))
    message(FATAL_ERROR "The OpenBLAS of ${OpenBLAS_DIR} takes 64-bit integers (ILP64). "
                        "Set OpenBLAS_DIR to a build that takes 32-bit integers (LP64).")
  elseif(NOT built)
    message(FATAL_ERROR "The OpenBLAS of ${OpenBLAS_DIR} cannot be linked. ndtape needs a build with 32-bit integers "
                        "and no suffix on its symbols.\n${log}")
  endif()
endblock()
