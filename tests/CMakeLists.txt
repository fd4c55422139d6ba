find_package(GTest REQUIRED)
include(GoogleTest)

# Compiles GoogleTest's headers once for every test program.
add_library(ndtape_test_main OBJECT main.cpp)
target_link_libraries(ndtape_test_main PUBLIC ndtape::ndtape GTest::gmock hwy::hwy nlohmann_json::nlohmann_json)
target_include_directories(ndtape_test_main PUBLIC . ${PROJECT_SOURCE_DIR}/src)
# The time goes to the library, so optimising the tests' own code would only slow the build.
target_compile_options(ndtape_test_main PUBLIC -O0)
target_precompile_headers(ndtape_test_main PRIVATE <gmock/gmock.h> <gtest/gtest.h> <fmt/format.h> <complex>)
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
foreach(folder IN LISTS folders)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_executable(${folder}_test ${sources})
  target_link_libraries(${folder}_test PRIVATE ndtape_test_main ndtape_test_samples)
  target_precompile_headers(${folder}_test REUSE_FROM ndtape_test_main)
  ndtape_enable_warnings(${folder}_test)
  gtest_discover_tests(${folder}_test DISCOVERY_MODE PRE_TEST WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
endforeach()

function(ndtape_has_numpy result python)
  execute_process(COMMAND ${python} -c "import numpy" RESULT_VARIABLE failed OUTPUT_QUIET ERROR_QUIET)
  if(failed)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()
find_program(NDTAPE_NUMPY_PYTHON python3 VALIDATOR ndtape_has_numpy DOC "A Python that has NumPy")
set_property(SOURCE io/numpy_test.cpp PROPERTY COMPILE_DEFINITIONS NDTAPE_NUMPY_PYTHON="${NDTAPE_NUMPY_PYTHON}"
             NDTAPE_NUMPY_READER="${CMAKE_CURRENT_SOURCE_DIR}/io/read_with_numpy.py")

add_dependencies(cli_test ndtape_cli)
target_compile_definitions(cli_test PRIVATE NDTAPE_PROGRAM="$<TARGET_FILE:ndtape_cli>")

find_package(ZLIB REQUIRED)
target_include_directories(examples_test PRIVATE ${PROJECT_SOURCE_DIR}/examples)
target_link_libraries(examples_test PRIVATE ZLIB::ZLIB)

find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)
include(docs/docs.cmake)
add_test(NAME Scripts.CheckLayers COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/scripts/check_layers_test.py)

add_test(NAME Install.ServesAnOutsideProject
  COMMAND ${CMAKE_COMMAND} -DBUILD=${PROJECT_BINARY_DIR} -DSCRATCH=${CMAKE_CURRENT_BINARY_DIR}/outside
          -DGENERATOR=${CMAKE_GENERATOR} -DCOMPILER=${CMAKE_CXX_COMPILER} -DFLAGS=${CMAKE_CXX_FLAGS}
          -P ${CMAKE_CURRENT_SOURCE_DIR}/install/run.cmake)
