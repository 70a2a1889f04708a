# Installing and packaging. Nothing installed names the prefix, so the result can be moved, and the
# libraries with rdma-core's names stay in lib/anyverbs, where no loader looks by itself.

# Installs each target that the build puts under bin/ or lib/, at the same place.
function(install_targets folder)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    foreach(kind RUNTIME LIBRARY ARCHIVE)
      get_target_property(output ${target} ${kind}_OUTPUT_DIRECTORY)
      if(output)
        file(RELATIVE_PATH destination ${PROJECT_BINARY_DIR} ${output})
        if(destination MATCHES "^(bin|lib)(/|$)")
          install(TARGETS ${target} ${kind} DESTINATION ${destination})
        endif()
      endif()
    endforeach()
  endforeach()
  get_directory_property(children DIRECTORY ${folder} SUBDIRECTORIES)
  foreach(child IN LISTS children)
    install_targets(${child})
  endforeach()
endfunction()
install_targets(${PROJECT_SOURCE_DIR})

install(DIRECTORY include/ DESTINATION include OPTIONAL)
install(FILES README.md CHANGELOG.md DESTINATION share/doc/anyverbs)
install(FILES LICENSE DESTINATION share/doc/anyverbs RENAME copyright)
install(DIRECTORY docs examples DESTINATION share/doc/anyverbs)
install(FILES packaging/completion.bash
  DESTINATION share/bash-completion/completions RENAME anyverbs)

foreach(package anyverbs anyverbs-lnet)
  configure_file(packaging/${package}.pc.in ${package}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${package}.pc DESTINATION lib/pkgconfig)
endforeach()
include(CMakePackageConfigHelpers)
write_basic_package_version_file(anyverbs-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES packaging/anyverbs-config.cmake ${PROJECT_BINARY_DIR}/anyverbs-config-version.cmake
  DESTINATION lib/cmake/anyverbs)

set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_VERSION ${ANYVERBS_VERSION})
set(CPACK_PACKAGE_FILE_NAME anyverbs-${ANYVERBS_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "The anyverbs project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "RDMA for unmodified programs, with no card, module or root")
set(CPACK_PACKAGE_DESCRIPTION
  "anyverbs is the Linux RDMA stack as an ordinary program. Only what is started
through \"anyverbs run\" sees its device; the system's rdma-core is untouched.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "ibverbs-utils, perftest, rdmacm-utils")
include(CPack)
