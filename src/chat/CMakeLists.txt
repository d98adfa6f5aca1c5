add_folder_library(sluice_chat AS_ONE)
target_link_libraries(sluice_chat PUBLIC sluice_documents sluice_text sluice_grammar)
# This code does little for each token, so it is compiled quickly rather than well.
target_compile_options(sluice_chat PRIVATE -O1)
