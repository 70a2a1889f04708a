add_part(util)

# The built-in profiles, as rows of a table of strings.
file(GLOB profiles CONFIGURE_DEPENDS profiles/*.txt)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${profiles})
set(rows "")
foreach(profile IN LISTS profiles)
  get_filename_component(name ${profile} NAME_WE)
  file(READ ${profile} text)
  string(REPLACE "\n" "\\n" text "${text}")
  string(APPEND rows "{ \"${name}\", \"${text}\" },\n")
endforeach()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/util/profiles.inc CONTENT "@rows@" @ONLY)
