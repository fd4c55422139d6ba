find_package(GTest REQUIRED)
include(GoogleTest)
option(NDTAPE_TESTS_BY_PROGRAM "Give CTest one test for each program, where starting one is slow" OFF)
option(NDTAPE_BUILD_FUZZERS "Build the libFuzzer programs" OFF)

# Compiles GoogleTest's headers and the library's once for every test program.
add_library(ndtape_test_main OBJECT main.cpp)
target_link_libraries(ndtape_test_main PUBLIC ndtape::ndtape GTest::gmock hwy::hwy nlohmann_json::nlohmann_json)
target_include_directories(ndtape_test_main PUBLIC . ${PROJECT_SOURCE_DIR}/src)
# The time goes to the library, so optimising the tests' own code would only slow the build.
target_compile_options(ndtape_test_main PUBLIC -O0)
target_precompile_headers(ndtape_test_main PRIVATE <gmock/gmock.h> <gtest/gtest.h> <fmt/format.h> <complex>
                          ${PROJECT_SOURCE_DIR}/include/ndtape/ndtape.hpp)
ndtape_enable_warnings(ndtape_test_main)

add_library(ndtape_test_samples STATIC support/samples.cpp)
target_link_libraries(ndtape_test_samples PRIVATE ndtape::ndtape nlohmann_json::nlohmann_json)
target_include_directories(ndtape_test_samples PRIVATE .)
target_compile_options(ndtape_test_samples PRIVATE -O0)
ndtape_enable_warnings(ndtape_test_samples)

# One program per folder: core/ gives core_test.
file(GLOB_RECURSE test_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.cpp)
list(TRANSFORM test_files REPLACE "/.*" "" OUTPUT_VARIABLE folders)
list(REMOVE_DUPLICATES folders)
foreach(optional IN ITEMS dlpack:dlpack python:pybind11 mpi:MPI)
  string(REGEX MATCH "(.*):(.*)" _ ${optional})
  if(NOT ${CMAKE_MATCH_2}_FOUND)
    list(REMOVE_ITEM folders ${CMAKE_MATCH_1})
    ndtape_add_skipped_test(${CMAKE_MATCH_1}_test ${CMAKE_MATCH_2})
  endif()
endforeach()
foreach(folder IN LISTS folders)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_executable(${folder}_test ${sources})
  target_link_libraries(${folder}_test PRIVATE ndtape_test_main ndtape_test_samples)
  target_precompile_headers(${folder}_test REUSE_FROM ndtape_test_main)
  ndtape_enable_warnings(${folder}_test)
  if(folder STREQUAL mpi)
    ndtape_add_mpi_test(Mpi.TwoProcesses 2 mpi_test)
    ndtape_add_mpi_test(Mpi.ThreeProcesses 3 mpi_test)
  elseif(NDTAPE_TESTS_BY_PROGRAM OR folder STREQUAL python)
    add_test(NAME ${folder}_test COMMAND ${folder}_test --gtest_brief=1 WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  else()
    gtest_discover_tests(${folder}_test DISCOVERY_MODE PRE_TEST WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  endif()
endforeach()

# The longest program starts first, so that the others run beside it.
if(NDTAPE_TESTS_BY_PROGRAM)
  set_tests_properties(testing_test PROPERTIES COST 1000)
endif()

target_link_libraries(kernels_test PRIVATE ndtape::openblas)
target_link_libraries(interop_test PRIVATE Eigen3::Eigen)
target_link_libraries(docs_test PRIVATE Eigen3::Eigen)
if(dlpack_FOUND)
  target_link_libraries(dlpack_test PRIVATE dlpack::dlpack)
endif()
if(pybind11_FOUND)
  target_link_libraries(python_test PRIVATE pybind11::embed)
  set_tests_properties(python_test PROPERTIES ${ndtape_python_first} ENVIRONMENT ASAN_OPTIONS=detect_leaks=0)
endif()
if(MPI_FOUND)
  target_link_libraries(mpi_test PRIVATE MPI::MPI_CXX)
endif()

# Clang's OpenMP is a package of its own, and ThreadSanitizer cannot see into GCC's.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  set_source_files_properties(threads/openmp_test.cpp PROPERTIES COMPILE_OPTIONS -fopenmp SKIP_PRECOMPILE_HEADERS ON)
  target_link_options(threads_test PRIVATE -fopenmp)
endif()

if(NDTAPE_BUILD_FUZZERS)
  add_executable(fuzzer fuzz/program/main.cpp fuzz/program/mutator.cpp fuzz/targets.cpp fuzz/seeds.cpp)
  target_include_directories(fuzzer PRIVATE . ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(fuzzer PRIVATE ndtape::ndtape -fsanitize=fuzzer)
  ndtape_enable_warnings(fuzzer)
endif()

set_property(SOURCE io/numpy_test.cpp PROPERTY COMPILE_DEFINITIONS NDTAPE_NUMPY_PYTHON="${NDTAPE_NUMPY_PYTHON}"
             NDTAPE_NUMPY_READER="${CMAKE_CURRENT_SOURCE_DIR}/io/read_with_numpy.py")

add_dependencies(cli_test ndtape_cli)
target_compile_definitions(cli_test PRIVATE NDTAPE_PROGRAM="$<TARGET_FILE:ndtape_cli>")

find_package(ZLIB REQUIRED)
target_include_directories(examples_test PRIVATE ${PROJECT_SOURCE_DIR}/examples)
target_link_libraries(examples_test PRIVATE ZLIB::ZLIB)

find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)
include(docs/docs.cmake)
add_test(NAME Scripts.ApiReference COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/scripts/api_reference_test.py)
add_test(NAME Scripts.CheckLayers COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/scripts/check_layers_test.py)

if(NOT BUILD_SHARED_LIBS)
  add_executable(only_adds linking/only_adds.cpp)
  target_link_libraries(only_adds PRIVATE ndtape::ndtape)
  ndtape_enable_warnings(only_adds)
  add_test(NAME Linking.AddingArraysNeedsNoImporter
    COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DPROGRAM=$<TARGET_FILE:only_adds> -P ${CMAKE_CURRENT_SOURCE_DIR}/linking/check.cmake)
endif()

if(NDTAPE_INSTALL)
  add_test(NAME Install.ServesAnOutsideProject
    COMMAND ${CMAKE_COMMAND} -DBUILD=${PROJECT_BINARY_DIR} -DSCRATCH=${CMAKE_CURRENT_BINARY_DIR}/outside
            -DGENERATOR=${CMAKE_GENERATOR} -DCOMPILER=${CMAKE_CXX_COMPILER} -DFLAGS=${CMAKE_CXX_FLAGS}
            -P ${CMAKE_CURRENT_SOURCE_DIR}/install/run.cmake)
endif()
