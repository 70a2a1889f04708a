add_script_test(view)
