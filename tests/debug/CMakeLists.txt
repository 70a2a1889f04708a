add_script_test(status)
