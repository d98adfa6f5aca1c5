add_library(libsluice SHARED event_reader.cpp loaded_model.cpp sluice.cpp)
add_library(sluice::sluice ALIAS libsluice)
# Of the server, the linker takes only the reading and writing of JSON.
target_link_libraries(libsluice PRIVATE sluice_server sluice_service sluice_hub)
target_include_directories(libsluice PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_definitions(libsluice PRIVATE SLUICE_VERSION="${PROJECT_VERSION}")
# This code does little for each token, so it is compiled quickly rather than well.
target_compile_options(libsluice PRIVATE -O1)
set_target_properties(libsluice PROPERTIES OUTPUT_NAME sluice EXPORT_NAME sluice SOVERSION 0
                                           LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

if(APPLE)
  target_link_options(libsluice PRIVATE "LINKER:-exported_symbol,_sluice_*")
else()
  target_link_options(libsluice PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  set_target_properties(libsluice PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
endif()
