# Builds everything with the sanitizers of ANYVERBS_SANITIZE. Their runtime is a shared library, so
# that `anyverbs run` can give it to a stock program along with the libraries that need it.
if(ANYVERBS_SANITIZE MATCHES address AND CMAKE_C_COMPILER_ID STREQUAL Clang)
  # Clang's releases differ in whether the file's name or its folder's gives the processor.
  set(names libclang_rt.asan.so libclang_rt.asan-${CMAKE_SYSTEM_PROCESSOR}.so)
  add_link_options(-shared-libsan)
elseif(ANYVERBS_SANITIZE STREQUAL thread AND CMAKE_C_COMPILER_ID STREQUAL GNU)
  # Clang 14's shared runtime for threads crashes as it starts.
  set(names libtsan.so)
  # It warns that fences go unseen. That can add a report, but cannot hide one.
  add_compile_options(-Wno-tsan)
else()
  message(FATAL_ERROR "ANYVERBS_SANITIZE must include address, with Clang, or be thread, with GCC")
endif()
foreach(name IN LISTS names)
  execute_process(COMMAND ${CMAKE_C_COMPILER} -print-file-name=${name}
    OUTPUT_VARIABLE runtime OUTPUT_STRIP_TRAILING_WHITESPACE)
  if(IS_ABSOLUTE ${runtime})
    break()
  endif()
endforeach()
get_filename_component(runtime_folder ${runtime} DIRECTORY)

add_compile_options(-fsanitize=${ANYVERBS_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
add_compile_definitions(SANITIZER_RUNTIME="${runtime}")
add_link_options(-fsanitize=${ANYVERBS_SANITIZE} LINKER:-rpath,${runtime_folder})

# Preloaded, for stock programs. Their leaks are not ours to fix.
set(defaults ${CMAKE_CURRENT_LIST_DIR}/sanitizer_defaults.c)
add_private_library(stock_defaults libanyverbs-sanitizer.so ${defaults})
target_compile_definitions(stock_defaults PRIVATE SANITIZER_DEFAULTS="detect_leaks=0")

# Each program of ours has defaults of its own, which come first: its property SANITIZER_DEFAULTS.
set(is_program $<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>)
add_library(own_defaults INTERFACE)
target_sources(own_defaults INTERFACE $<${is_program}:${defaults}>)
target_compile_definitions(own_defaults INTERFACE
  $<${is_program}:SANITIZER_DEFAULTS="$<TARGET_PROPERTY:SANITIZER_DEFAULTS>">)
link_libraries(own_defaults)

# The service has neither an environment nor a standard error. The tests' sandbox looks here.
cmake_language(DEFER CALL
  set_target_properties anyverbs-service PROPERTIES SANITIZER_DEFAULTS log_path=/tmp/sanitizer)
