add_unit_tests(cli LIBRARIES sluice_cli)
