# A user's project. It finds an installed ndtape or, given FETCH, clones that repository.
cmake_minimum_required(VERSION 3.25)
project(outside LANGUAGES CXX)

if(FETCH)
  set(flags_before "${CMAKE_CXX_FLAGS} ${CMAKE_BUILD_TYPE}")
  include(FetchContent)
  FetchContent_Declare(ndtape GIT_REPOSITORY ${FETCH} GIT_TAG ${COMMIT})
  FetchContent_MakeAvailable(ndtape)
  get_property(targets DIRECTORY ${ndtape_SOURCE_DIR} PROPERTY BUILDSYSTEM_TARGETS)
  get_property(folders DIRECTORY ${ndtape_SOURCE_DIR} PROPERTY SUBDIRECTORIES)
  get_property(options TARGET ndtape PROPERTY INTERFACE_COMPILE_OPTIONS)
  if(NOT targets STREQUAL ndtape OR folders OR options OR DEFINED BUILD_TESTING
     OR NOT flags_before STREQUAL "${CMAKE_CXX_FLAGS} ${CMAKE_BUILD_TYPE}")
    message(FATAL_ERROR "ndtape brought more than its library: ${targets} ${folders} ${options}")
  endif()
else()
  find_package(ndtape 0.1 REQUIRED)
endif()

add_executable(outside main.cpp)
target_link_libraries(outside PRIVATE ndtape::ndtape)
# As system headers, ndtape's would be spared the warnings.
set_target_properties(outside PROPERTIES NO_SYSTEM_FROM_IMPORTED ON)
target_compile_options(outside PRIVATE -Wall -Wextra -Wconversion -Werror)
