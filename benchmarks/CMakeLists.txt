find_package(benchmark REQUIRED)
find_package(xtensor QUIET)
set(NDTAPE_LIBTORCH "" CACHE PATH "A folder with libtorch's include/ and lib/, to time it too")

foreach(name kernels scopes model ops jacobians decoder)
  add_executable(${name}_benchmark ${name}_benchmark.cpp)
  target_link_libraries(${name}_benchmark PRIVATE ndtape::ndtape benchmark::benchmark)
  ndtape_enable_warnings(${name}_benchmark)
endforeach()

target_link_libraries(jacobians_benchmark PRIVATE Eigen3::Eigen)

add_executable(peers_benchmark peers/main.cpp peers/limits.cpp peers/ndtape.cpp peers/eigen.cpp)
target_link_libraries(peers_benchmark PRIVATE ndtape::ndtape benchmark::benchmark Eigen3::Eigen)
ndtape_enable_warnings(peers_benchmark)
set_source_files_properties(peers/limits.cpp peers/eigen.cpp peers/xtensor.cpp jacobians_benchmark.cpp PROPERTIES
  COMPILE_OPTIONS "-march=native;-ffp-contract=fast")
# GCC 12 warns of its own AVX-512 intrinsics. Clang does not know that warning's name.
set_property(SOURCE peers/eigen.cpp jacobians_benchmark.cpp APPEND PROPERTY
             COMPILE_OPTIONS -Wno-unknown-warning-option -Wno-maybe-uninitialized)
if(xtensor_FOUND)
  target_sources(peers_benchmark PRIVATE peers/xtensor.cpp)
  target_link_libraries(peers_benchmark PRIVATE xtensor)
  target_compile_definitions(peers_benchmark PRIVATE WITH_XTENSOR)
endif()
if(NDTAPE_LIBTORCH)
  # A library of its own keeps libtorch's copy of fmt and its flags from the other files.
  add_library(libtorch_rows OBJECT peers/libtorch.cpp)
  target_compile_features(libtorch_rows PRIVATE cxx_std_20)
  target_include_directories(libtorch_rows SYSTEM PRIVATE ${NDTAPE_LIBTORCH}/include
                             ${NDTAPE_LIBTORCH}/include/torch/csrc/api/include)
  target_link_directories(peers_benchmark PRIVATE ${NDTAPE_LIBTORCH}/lib)
  # libtorch has a BLAS of the same names, so OpenBLAS must come first.
  target_link_libraries(peers_benchmark PRIVATE libtorch_rows -Wl,--no-as-needed ndtape::openblas torch torch_cpu c10)
  target_compile_definitions(peers_benchmark PRIVATE WITH_LIBTORCH)
endif()
