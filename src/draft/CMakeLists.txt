add_library(sluice_draft STATIC block_drafter.cpp depth_chooser.cpp learned_drafter.cpp mtp_drafter.cpp ngram_drafter.cpp)
target_link_libraries(sluice_draft PUBLIC sluice_model)
