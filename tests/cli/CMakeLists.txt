add_script_test(run)
