include(${PROJECT_SOURCE_DIR}/cmake/StandIn.cmake)

add_stand_in(efa)
add_stand_in(hns)
add_stand_in(mlx5)
add_private_link(libmlx5.so libmlx5.so.1)
