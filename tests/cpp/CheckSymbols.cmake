# An inline function that is compiled for a wide instruction set, under a name that baseline code
# also uses, could be the copy that the linker keeps; it would then crash on an older processor.
if(MSVC_LINKER)
  set(list_symbols ${MSVC_LINKER} /dump /symbols)
  set(function "SECT[0-9A-F]+ +notype \\(\\) +External +\\| [^ \n]*")
else()
  set(list_symbols ${NM} --defined-only --extern-only)
  set(function " [TW] [^\n]*")
endif()
execute_process(COMMAND ${list_symbols} ${OBJECTS} OUTPUT_VARIABLE listing
                COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "${function}" functions "${listing}")
if(NOT functions)
  message(FATAL_ERROR "No functions were found in ${OBJECTS}")
endif()
list(FILTER functions EXCLUDE REGEX "${NAMESPACE}|__clang_call_terminate")
if(functions)
  message(FATAL_ERROR "Outside the namespace ${NAMESPACE}: ${functions}")
endif()
