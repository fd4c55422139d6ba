# Adds the code of the README and the docs to docs_test. A change to a page makes the next build extract it again.
file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md
     ${CMAKE_CURRENT_LIST_DIR}/*.md)
set(extractor ${CMAKE_CURRENT_LIST_DIR}/extract.py)
set(docs_dir ${CMAKE_CURRENT_BINARY_DIR}/docs)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${pages} ${extractor})
execute_process(COMMAND ${Python3_EXECUTABLE} ${extractor} ${PROJECT_SOURCE_DIR} ${docs_dir} ${pages}
                OUTPUT_VARIABLE extracted COMMAND_ERROR_IS_FATAL ANY)

foreach(source IN LISTS extracted)
  # An example may name a result only to show what it is.
  set_property(SOURCE ${source} PROPERTY COMPILE_OPTIONS -Wno-unused-variable -Wno-unused-but-set-variable)
  if(source MATCHES "/programs/([^/]+)\\.cpp$")
    set(program ${CMAKE_MATCH_1})
    add_executable(${program} ${source})
    target_link_libraries(${program} PRIVATE ndtape::ndtape)
    target_compile_options(${program} PRIVATE -O0)
    set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${docs_dir})
    ndtape_enable_warnings(${program})
    add_dependencies(docs_test ${program})
  else()
    target_sources(docs_test PRIVATE ${source})
  endif()
endforeach()
