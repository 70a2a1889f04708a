add_library(robust_common STATIC common.c)
target_link_libraries(robust_common PUBLIC fixture control util)

# Each also has a long form, for `make soak`.
foreach(name awkward crashes model scale)
  add_device_test(${name} OPTIONS --quiet LIBRARIES robust_common)
  register_test(${name}/soak 2 ${SANDBOX} unprivileged env SOAK=1
    anyverbs run --quiet robust_${name})
  set_tests_properties(robust/${name}/soak PROPERTIES LABELS soak TIMEOUT 3600)
endforeach()

add_test_program(confined robust_common)
register_test(confined 2 ${SANDBOX} anyverbs run robust_confined)

add_test_program(exchange rdmacm ibverbs)
add_test_program(unloading ${CMAKE_DL_LIBS})
if(ANYVERBS_SANITIZE)
  target_compile_definitions(robust_scale PRIVATE SANITIZED)
else()
  foreach(sanitizer address thread)
    set(program robust_exchange_${sanitizer})
    add_executable(${program} exchange.c)
    target_compile_options(${program} PRIVATE -fsanitize=${sanitizer})
    target_link_libraries(${program} PRIVATE -fsanitize=${sanitizer} rdmacm ibverbs)
    set_target_properties(${program} PROPERTIES
      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  endforeach()
endif()
add_script_test(surroundings)
