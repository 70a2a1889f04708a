add_unit_test(packets wire)
