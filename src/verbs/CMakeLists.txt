add_part(verbs engine)
# Link-time optimisation would part the symbol versions there from their function.
set_source_files_properties(provider.c PROPERTIES COMPILE_OPTIONS -fno-lto)
add_abi_library(anyverbs-ibverbs SONAME libibverbs.so.1 MAP verbs.map PART verbs)
