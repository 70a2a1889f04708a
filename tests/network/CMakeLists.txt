add_test_program(link PkgConfig::CMOCKA service)
register_test(link 1 ${SANDBOX} unprivileged network_link)
