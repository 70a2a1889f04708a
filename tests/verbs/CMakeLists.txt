foreach(name counters errors manners queues regions rules states transfers windows)
  add_device_test(${name} DEVICES roce ib)
endforeach()
add_device_test(xrc DEVICES roce ib LIBRARIES control)
# The two kinds have the same limits.
add_device_test(limits)
add_device_test(stalls OPTIONS --quiet)

add_script_test(programs DEVICES roce ib)
add_script_test(rdma_core DEVICES roce ib)
add_script_test(exports)
