# Gives the lambdas in the static library ARCHIVE, and the templates made for them, names of their own.
# GCC and Clang lay out the captures of a lambda in an inline function differently, under one symbol. A program from the
# other compiler would otherwise have its copy called with the library's captures.
execute_process(COMMAND ${NM} --defined-only --extern-only --portability ${ARCHIVE} OUTPUT_VARIABLE listing
                COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "\n_Z[^ \n]*Ul[^ \n]* W" symbols "${listing}")
list(FILTER symbols INCLUDE REGEX "6ndtape")
list(REMOVE_DUPLICATES symbols)
list(TRANSFORM symbols REPLACE "\n(.*) W" "\\1 \\1.ndtape\n")
list(JOIN symbols "" renamings)
file(WRITE ${ARCHIVE}.lambdas "${renamings}")
execute_process(COMMAND ${OBJCOPY} --redefine-syms=${ARCHIVE}.lambdas ${ARCHIVE} COMMAND_ERROR_IS_FATAL ANY)
