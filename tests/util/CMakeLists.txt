add_unit_test(containers util)
