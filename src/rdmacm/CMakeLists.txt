add_part(connection_manager anyverbs-ibverbs control wire util)
add_abi_library(librdmacm SONAME librdmacm.so.1 MAP rdmacm.map PART connection_manager)
target_sources(librdmacm PRIVATE $<TARGET_OBJECTS:rsocket>)
clear_padding(*.c)
