function(ndtape_enable_warnings target)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wconversion -Wno-sign-conversion -Wno-psabi
                         $<$<BOOL:${NDTAPE_WARNINGS_AS_ERRORS}>:-Werror>)
endfunction()
