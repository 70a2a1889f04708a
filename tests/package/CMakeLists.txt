add_script_test(installed)
