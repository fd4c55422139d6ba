find_package(benchmark REQUIRED)

add_executable(kernels_benchmark kernels_benchmark.cpp)
target_link_libraries(kernels_benchmark PRIVATE ndtape::ndtape benchmark::benchmark)
ndtape_enable_warnings(kernels_benchmark)

add_executable(scopes_benchmark scopes_benchmark.cpp)
target_link_libraries(scopes_benchmark PRIVATE ndtape::ndtape benchmark::benchmark)
ndtape_enable_warnings(scopes_benchmark)
