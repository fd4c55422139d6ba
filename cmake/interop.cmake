# What the tests and examples of the interop headers need. The library itself needs none of it.
function(ndtape_has_numpy result python)
  execute_process(COMMAND ${python} -c "import numpy, scipy" RESULT_VARIABLE failed OUTPUT_QUIET ERROR_QUIET)
  if(failed)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()
find_program(NDTAPE_NUMPY_PYTHON python3 VALIDATOR ndtape_has_numpy DOC "A Python that has NumPy and SciPy")
if(NDTAPE_NUMPY_PYTHON)
  set(Python_EXECUTABLE ${NDTAPE_NUMPY_PYTHON})
  find_package(Python 3.10 QUIET COMPONENTS Interpreter Development)
  # An embedded interpreter looks for its library beside the first python3 on the PATH.
  cmake_path(GET NDTAPE_NUMPY_PYTHON PARENT_PATH ndtape_python_folder)
  set(ndtape_python_first ENVIRONMENT_MODIFICATION PATH=path_list_prepend:${ndtape_python_folder})
endif()
if(Python_FOUND OR CMAKE_REQUIRE_FIND_PACKAGE_pybind11)
  find_package(pybind11 2.10 QUIET)
endif()
find_package(dlpack QUIET)
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)

# A test that shows as skipped, for want of a package.
function(ndtape_add_skipped_test name package)
  add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -E echo "${package} was not found")
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION "not found")
endfunction()

# A test in several processes on this machine, which may have fewer cores and no user but root. MPI leaks.
function(ndtape_add_mpi_test name processes target)
  add_test(NAME ${name} COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} ${processes} $<TARGET_FILE:${target}> ${ARGN})
  set(environment OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
                  OMPI_MCA_btl=self,vader OMPI_MCA_btl_vader_single_copy_mechanism=none ASAN_OPTIONS=detect_leaks=0)
  set_tests_properties(${name} PROPERTIES PROCESSORS ${processes} TIMEOUT 300 ENVIRONMENT "${environment}")
endfunction()
