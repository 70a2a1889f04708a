add_device_test(sockets DEVICES roce ib LIBRARIES util)
add_script_test(programs)
