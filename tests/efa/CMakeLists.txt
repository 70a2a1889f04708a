add_unit_test(flows simulation)
add_device_test(device DEVICES efa roce LIBRARIES efa)
add_device_test(srd OPTIONS --device efa LIBRARIES efa)

add_test_program(stream fixture efa)
add_script_test(order)
add_script_test(programs)
add_script_test(hosts)
