include(${PROJECT_SOURCE_DIR}/cmake/StandIn.cmake)

add_stand_in(hns)
add_stand_in(mlx5)
# Few programs want these names, so they are found on demand rather than preloaded.
add_private_link(libhns.so.1 libhns.so.1)
add_private_link(libmlx5.so libmlx5.so.1)

add_private_library(view libanyverbs-view.so view.c wrappers.c)
target_link_libraries(view PRIVATE anyverbs-ibverbs)
add_dependencies(view make-tree)

add_private_library(unversioned libibverbs.so unversioned.c)
target_link_libraries(unversioned PRIVATE anyverbs-ibverbs)
target_link_options(unversioned PRIVATE LINKER:--no-as-needed)
