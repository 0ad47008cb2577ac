# Writes the headers that kernels are compiled from as a table, for backends/sources.cpp to include.
#
#   cmake -DROOT=<src> -DSOURCES=<a.h|b.cuh> -DOUTPUT=<file> -P EmbedSources.cmake

string(REPLACE "|" ";" SOURCES "${SOURCES}")
set(texts "")
set(table "")
foreach(source IN LISTS SOURCES)
  file(READ "${ROOT}/${source}" bytes HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${bytes}")
  if(bytes MATCHES "0x[89a-f]")
    message(FATAL_ERROR "${source} must be ASCII, as Metal's compiler wants it")
  endif()
  string(MAKE_C_IDENTIFIER "${source}" name)
  string(APPEND texts "constexpr char ${name}[] = {${bytes}};\n")
  string(APPEND table "{\"${source}\", {${name}, sizeof(${name})}},\n")
endforeach()
file(WRITE "${OUTPUT}" "${texts}constexpr Source kSources[] = {\n${table}};\n")
