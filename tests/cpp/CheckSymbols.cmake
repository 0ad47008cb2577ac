# An inline function that is compiled for a wide instruction set, under a name that baseline code
# also uses, could be the copy that the linker keeps; it would then crash on an older processor.
execute_process(COMMAND ${NM} --defined-only --extern-only ${OBJECTS} OUTPUT_VARIABLE listing
                COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " [TW] [^\n]*" functions "${listing}")
if(NOT functions)
  message(FATAL_ERROR "No functions were found in ${OBJECTS}")
endif()
list(FILTER functions EXCLUDE REGEX "${NAMESPACE}|__clang_call_terminate")
if(functions)
  message(FATAL_ERROR "Outside the namespace ${NAMESPACE}: ${functions}")
endif()
