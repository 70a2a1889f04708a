add_unit_test(cm_machine service)

add_test_program(control fixture control)
target_compile_definitions(service_control PRIVATE
  SERVICE_PROGRAM="${ANYVERBS_PRIVATE_DIR}/anyverbs-service")
register_test(control 1 ${SANDBOX} unprivileged service_control)
