include(Lnet.cmake)

probe_verbs(features ${PROJECT_SOURCE_DIR}/include)
add_lnet(${features})

# The command finds the anyverbs device without `anyverbs run`: it names the two libraries itself,
# and looks in the private folder first.
target_link_libraries(anyverbs-lnet PRIVATE -Wl,--no-as-needed rdmacm ibverbs)
set_property(TARGET anyverbs-lnet PROPERTY INSTALL_RPATH "$ORIGIN/../lib/anyverbs" "$ORIGIN/../lib")
