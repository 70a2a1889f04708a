add_library(rdmacm_ends STATIC ends.c)
target_link_libraries(rdmacm_ends PUBLIC fixture control rdmacm)

add_device_test(addresses DEVICES roce ib LIBRARIES rdmacm_ends)
add_device_test(events DEVICES roce ib LIBRARIES rdmacm_ends)
add_device_test(multicast DEVICES roce ib LIBRARIES rdmacm_ends)
add_device_test(restart DEVICES roce ib LIBRARIES rdmacm_ends)
add_device_test(timeouts OPTIONS --cm-timeout 4 LIBRARIES rdmacm_ends)
add_script_test(programs DEVICES roce ib)
