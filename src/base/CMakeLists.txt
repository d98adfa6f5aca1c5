add_library(sluice_base STATIC json.cpp text_file.cpp)
target_link_libraries(sluice_base PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)
