# Joins the lists of portable kernels and the project headers that they include into one text, and
# writes it as bytes for backends/metal/source.cpp to include. Metal has no use for a .cuh header.
#
#   cmake -DROOT=<src> -DSOURCES=<a.cu|b.cu> -DOUTPUT=<file> -P JoinMetal.cmake

function(join path result)
  get_property(seen GLOBAL PROPERTY "joined ${path}")
  set(joined "")
  if(NOT seen AND NOT path MATCHES "\\.cuh$")
    set_property(GLOBAL PROPERTY "joined ${path}" TRUE)
    file(READ "${ROOT}/${path}" text)
    string(REPLACE "#pragma once" "" text "${text}")
    string(REGEX MATCHALL "#include \"[^\"]+\"" includes "${text}")
    foreach(include IN LISTS includes)
      string(REGEX REPLACE "#include \"([^\"]+)\"" "\\1" header "${include}")
      join("${header}" inner)
      string(APPEND joined "${inner}")
      string(REPLACE "${include}" "" text "${text}")
    endforeach()
    string(APPEND joined "#line 1 \"${path}\"\n${text}\n")
  endif()
  set(${result} "${joined}" PARENT_SCOPE)
endfunction()

set(library "")
string(REPLACE "|" ";" SOURCES "${SOURCES}")
foreach(source IN LISTS SOURCES)
  join("${source}" text)
  string(APPEND library "${text}")
endforeach()

string(HEX "${library}" bytes)
string(REGEX REPLACE "(..)" "0x\\1," bytes "${bytes}")
if(bytes MATCHES "0x[89a-f]")
  message(FATAL_ERROR "The Metal source must be ASCII")
endif()
string(REPLACE "0x0a," "0x0a,\n" bytes "${bytes}")
file(WRITE "${OUTPUT}" "${bytes}")
