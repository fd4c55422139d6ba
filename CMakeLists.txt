cmake_minimum_required(VERSION 3.25)
project(ndtape VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "N-dimensional arrays with gradients that can be checked")

if(PROJECT_IS_TOP_LEVEL)
  option(BUILD_TESTING "Build the tests and the examples" ON)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
  set(CMAKE_CXX_EXTENSIONS OFF)
  # Not a cached option, so that it keeps following BUILD_TESTING until it is set.
  if(NOT DEFINED NDTAPE_BUILD_EXAMPLES)
    set(NDTAPE_BUILD_EXAMPLES ${BUILD_TESTING})
  endif()
endif()
option(NDTAPE_BUILD_CLI "Build the command line" ${PROJECT_IS_TOP_LEVEL})
option(NDTAPE_INSTALL "Add the rules that install the library" ${PROJECT_IS_TOP_LEVEL})
option(NDTAPE_MACHINE_CODE "Generate machine code for fused loops, on x86-64 where Xbyak is found" ON)
option(NDTAPE_BUILD_BENCHMARKS "Build the benchmarks" OFF)
option(NDTAPE_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)

include(GNUInstallDirs)
include(cmake/dependencies.cmake)
include(cmake/check_blas.cmake)
include(cmake/warnings.cmake)

# For a template that several objects of an archive hold, a linker takes the first, with all that it needs. So the lower
# layers come first and the importers, which have a precompiled header of their own, last.
foreach(folder IN ITEMS runtime backends compiler instances check formats testing)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/${folder}/*.cpp)
  list(APPEND core_sources ${sources})
endforeach()
file(GLOB_RECURSE importer_sources CONFIGURE_DEPENDS src/exchange/*.cpp)
add_library(ndtape_core OBJECT ${core_sources})
add_library(ndtape $<TARGET_OBJECTS:ndtape_core> ${importer_sources})
add_library(ndtape::ndtape ALIAS ndtape)
# Under the sanitizers, optimising the importers would take far longer than it saves in their tests.
target_compile_options(ndtape PRIVATE $<$<CONFIG:Sanitize>:-O0>)
foreach(target IN ITEMS ndtape_core ndtape)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_include_directories(${target}
    PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
    PRIVATE src)
  target_include_directories(${target} SYSTEM PRIVATE ${NDTAPE_PROTOZERO_INCLUDE_DIR} ${NDTAPE_LAPACK_INCLUDE_DIR})
  target_link_libraries(${target}
    PUBLIC fmt::fmt
    PRIVATE hwy::hwy hwy::hwy_contrib ndtape::openblas ndtape::libzip TBB::tbb $<BUILD_INTERFACE:Eigen3::Eigen>
            $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
  # No kernel reads errno, and setting it keeps sqrt out of registers.
  target_compile_options(${target} PRIVATE -fno-math-errno -fno-semantic-interposition)
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  ndtape_enable_warnings(${target})
endforeach()
target_precompile_headers(ndtape PRIVATE include/ndtape/io/import.hpp include/ndtape/ops/ops.hpp
                          include/ndtape/ops/convolution.hpp)
# These and the importers only put calls of ops together. Optimising them fully would double their compile time for no
# gain. Compilers refuse a header that was precompiled at another level.
set(lightly_optimised $<$<CONFIG:Release,RelWithDebInfo>:-O1>)
file(GLOB glue_sources src/backends/table_*.cpp src/instances/graph.cpp src/instances/layers.cpp
     src/instances/recorder.cpp src/instances/solvers.cpp src/instances/per_example.cpp)
list(FILTER glue_sources EXCLUDE REGEX "/table_(elementwise|arrays)\\.cpp$")
set_source_files_properties(${glue_sources} PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS ${lightly_optimised})
target_compile_options(ndtape PRIVATE ${lightly_optimised})
# Highway has to be the first to include the intrinsics.
file(GLOB_RECURSE simd_sources src/backends/cpu/*.cpp)
set_source_files_properties(${simd_sources} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
# With every check inlined in their unrolled loops, these take minutes each to compile. They keep the address checks.
set_source_files_properties(${simd_sources} PROPERTIES COMPILE_OPTIONS
  "$<$<CONFIG:Sanitize>:-fno-sanitize=undefined;-fno-sanitize-address-use-after-scope;-fsanitize-address-outline-instrumentation>")
# These must round each operation as it is written.
set_property(SOURCE src/backends/cpu/loops/function_runs.cpp src/backends/cpu/loops/complex_runs.cpp
             src/backends/cpu/normalize.cpp src/backends/cpu/random.cpp src/backends/cpu/conv/pooling_lanes.cpp
             src/backends/reference/arithmetic.cpp src/backends/reference/functions.cpp src/backends/reference/pooling.cpp
             APPEND PROPERTY COMPILE_OPTIONS -ffp-contract=off)
# Loops that choose between floats are vectorised only if computing the side not chosen is taken to be harmless.
set_property(SOURCE ${simd_sources} APPEND PROPERTY COMPILE_OPTIONS -fno-trapping-math)
if(xbyak_FOUND)
  target_link_libraries(ndtape_core PRIVATE xbyak::xbyak)
  set_property(SOURCE src/backends/cpu/loops/machine_code.cpp APPEND PROPERTY COMPILE_DEFINITIONS NDTAPE_HAS_XBYAK)
endif()
# oneTBB's headers synchronise through its library, which ThreadSanitizer cannot see into. Inlining keeps the linker
# from giving them another file's instrumented atomics.
set_source_files_properties(src/runtime/workers.cpp PROPERTIES
  SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS "-O2;-fno-sanitize=thread")
target_precompile_headers(ndtape_core PRIVATE <algorithm> <cmath> <functional> <map> <memory> <mutex> <optional> <string>
                          include/ndtape/dispatch/dispatch.hpp)
set_target_properties(ndtape PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
set_source_files_properties(src/backends/runtime_info.cpp PROPERTIES
  COMPILE_DEFINITIONS NDTAPE_VERSION="${PROJECT_VERSION}")

# A program may come from another compiler than the library.
if(BUILD_SHARED_LIBS)
  target_link_options(ndtape PRIVATE LINKER:-Bsymbolic-functions)
elseif(CMAKE_OBJCOPY AND NOT CMAKE_INTERPROCEDURAL_OPTIMIZATION AND NOT CMAKE_CXX_FLAGS MATCHES "-flto|-fsanitize")
  add_custom_command(TARGET ndtape POST_BUILD VERBATIM
    COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DOBJCOPY=${CMAKE_OBJCOPY} -DARCHIVE=$<TARGET_FILE:ndtape>
            -P ${PROJECT_SOURCE_DIR}/cmake/rename_lambdas.cmake)
endif()

if(NDTAPE_INSTALL)
  include(cmake/install.cmake)
endif()
if(PROJECT_IS_TOP_LEVEL AND NDTAPE_INSTALL)
  include(cmake/packages.cmake)
endif()
if(NDTAPE_BUILD_CLI OR (PROJECT_IS_TOP_LEVEL AND BUILD_TESTING))
  add_subdirectory(src/cli)
endif()

if(NDTAPE_BUILD_EXAMPLES OR (PROJECT_IS_TOP_LEVEL AND BUILD_TESTING))
  include(cmake/interop.cmake)
endif()
if(PROJECT_IS_TOP_LEVEL AND BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
endif()
if(NDTAPE_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(NDTAPE_BUILD_BENCHMARKS)
  add_subdirectory(benchmarks)
endif()
