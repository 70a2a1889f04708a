add_device_test(ports DEVICES roce ib OPTIONS --max-datagram 1337)

add_test_program(hop fixture)
add_script_test(router)
add_library(extensions_linked OBJECT linked.c)
add_script_test(releases)
add_script_test(host DEVICES roce efa)
