add_part(efa_verbs anyverbs-ibverbs util)
add_abi_library(libefa SONAME libefa.so.1 MAP efa.map PART efa_verbs)
