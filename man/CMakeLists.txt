# Each NAME.SECTION.scd here becomes a man page.
find_program(SCDOC scdoc REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS *.scd)
foreach(source IN LISTS sources)
  get_filename_component(page ${source} NAME_WLE)
  string(REGEX MATCH "[0-9]$" section ${page})
  set(folder share/man/man${section})
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/${folder})
  add_custom_command(OUTPUT ${PROJECT_BINARY_DIR}/${folder}/${page}
    COMMAND ${SCDOC} < ${source} > ${PROJECT_BINARY_DIR}/${folder}/${page} DEPENDS ${source})
  install(FILES ${PROJECT_BINARY_DIR}/${folder}/${page} DESTINATION ${folder})
  list(APPEND pages ${PROJECT_BINARY_DIR}/${folder}/${page})
endforeach()
add_custom_target(man ALL DEPENDS ${pages})
