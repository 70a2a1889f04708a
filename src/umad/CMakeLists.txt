add_part(umad anyverbs-ibverbs control util)
add_abi_library(anyverbs-ibumad SONAME libibumad.so.3 MAP umad.map PART umad)

include(CheckTypeSize)
set(CMAKE_EXTRA_INCLUDE_FILES infiniband/umad.h)
check_type_size("struct umad_ca_pair" UMAD_CA_PAIR)
target_compile_definitions(umad PRIVATE $<$<BOOL:${HAVE_UMAD_CA_PAIR}>:HAVE_UMAD_CA_PAIR>)
