register_test(waking 1 ${CMAKE_CURRENT_SOURCE_DIR}/check)
