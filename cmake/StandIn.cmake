# add_stand_in(NAME): libNAME.so.1, in place of a vendor's library, which binds private symbols of
# the system's libibverbs and so cannot load beside ours. Each line of NAME.symbols is a symbol as
# `nm -D` prints it, and one of the answers in stand_in.c.
function(add_stand_in name)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${name}.symbols)
  file(STRINGS ${name}.symbols lines REGEX "^[^#]")
  set(calls "")
  set(versions "")
  foreach(line IN LISTS lines)
    if(NOT line MATCHES "^(([A-Za-z0-9_]+)@@?([A-Z0-9_.]+)) ([a-z]+)$")
      message(FATAL_ERROR "${name}.symbols: \"${line}\" is not \"SYMBOL@@VERSION ANSWER\"")
    endif()
    string(MAKE_C_IDENTIFIER "stand_in_${CMAKE_MATCH_1}" function)
    string(APPEND calls
      "STAND_IN(${function}, ${CMAKE_MATCH_2}, \"${CMAKE_MATCH_1}\", ${CMAKE_MATCH_4})\n")
    list(APPEND versions "${CMAKE_MATCH_3} {}")
  endforeach()
  list(REMOVE_DUPLICATES versions)

  set(generated ${CMAKE_CURRENT_BINARY_DIR}/${name})
  file(CONFIGURE OUTPUT ${generated}/calls.h CONTENT "${calls}" @ONLY)
  file(CONFIGURE OUTPUT ${generated}/versions.map CONTENT "${versions};\n" @ONLY)
  add_private_library(stand_in_${name} lib${name}.so.1 stand_in.c)
  target_include_directories(stand_in_${name} PRIVATE ${generated})
  target_link_options(stand_in_${name} PRIVATE LINKER:--version-script=${generated}/versions.map)
endfunction()
