add_library(sluice_chat STATIC
  answer_parser.cpp argument_type.cpp argument_writer.cpp attachments.cpp call_reader.cpp constraint.cpp history.cpp loose_json.cpp
  markup.cpp prompt_builder.cpp prompt_text.cpp template_input.cpp template_traits.cpp turn_files.cpp
  turn_memory.cpp)
target_link_libraries(sluice_chat PUBLIC sluice_text sluice_grammar)
# This code does little for each token, so it is compiled quickly rather than well.
target_compile_options(sluice_chat PRIVATE -O1)
