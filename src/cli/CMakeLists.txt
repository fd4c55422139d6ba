find_package(CLI11 2.1 REQUIRED)

add_executable(ndtape_cli commands.cpp files.cpp main.cpp)
target_include_directories(ndtape_cli PRIVATE ..)
target_link_libraries(ndtape_cli PRIVATE ndtape::ndtape CLI11::CLI11)
# The work is the library's, and CLI11 takes long to optimise.
target_compile_options(ndtape_cli PRIVATE -O0)
file(RELATIVE_PATH to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(ndtape_cli PROPERTIES OUTPUT_NAME ndtape RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
if(BUILD_SHARED_LIBS)
  set_target_properties(ndtape_cli PROPERTIES INSTALL_RPATH "$ORIGIN/${to_libraries}")
endif()
ndtape_enable_warnings(ndtape_cli)
install(TARGETS ndtape_cli)
