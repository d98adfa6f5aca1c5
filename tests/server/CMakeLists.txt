add_unit_tests(server SOURCES agent_requests_test.cpp LIBRARIES sluice_server GTest::gmock)
