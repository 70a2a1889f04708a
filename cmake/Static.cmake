# A static form of each library that add_abi_library() has made, in lib/anyverbs/static.

# Appends to `archives` the file of each internal archive that `target` uses, however indirectly.
function(collect_archives target)
  get_target_property(uses ${target} LINK_LIBRARIES)
  foreach(used IN LISTS uses)
    if(TARGET ${used})
      get_target_property(type ${used} TYPE)
      if(type STREQUAL STATIC_LIBRARY AND NOT "$<TARGET_FILE:${used}>" IN_LIST archives)
        list(APPEND archives "$<TARGET_FILE:${used}>")
        collect_archives(${used})
      endif()
    endif()
  endforeach()
  set(archives ${archives} PARENT_SCOPE)
endfunction()

string(MAKE_C_IDENTIFIER "_static_${ANYVERBS_VERSION}" suffix)

get_property(libraries GLOBAL PROPERTY ANYVERBS_ABI_LIBRARIES)
foreach(library IN LISTS libraries)
  get_target_property(soname ${library} OUTPUT_NAME)
  get_target_property(objects ${library} SOURCES)
  list(FILTER objects INCLUDE REGEX TARGET_OBJECTS)
  string(REGEX REPLACE "\\.so.*" ".a" name ${soname})
  set(archive ${ANYVERBS_PRIVATE_DIR}/static/${name})
  set(archives "")
  collect_archives(${library})
  add_custom_command(OUTPUT ${archive}
    COMMAND ${CMAKE_COMMAND} -E env CC=${CMAKE_C_COMPILER} AR=${CMAKE_AR} NM=${CMAKE_NM}
      OBJCOPY=${CMAKE_OBJCOPY} ${CMAKE_CURRENT_LIST_DIR}/make-static-library ${archive} ${suffix}
      ${objects} ${archives}
    DEPENDS ${library} ${CMAKE_CURRENT_LIST_DIR}/make-static-library
    COMMAND_EXPAND_LISTS VERBATIM)
  install(FILES ${archive} DESTINATION lib/anyverbs/static)
  list(APPEND static_libraries ${archive})
endforeach()
add_custom_target(static-libraries ALL DEPENDS ${static_libraries})
