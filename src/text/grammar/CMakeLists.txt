add_library(sluice_grammar STATIC
  automaton.cpp grammar.cpp machine.cpp moves.cpp number_range.cpp one_of.cpp pattern.cpp scalar_moves.cpp
  schema_compiler.cpp schema_reader.cpp string_formats.cpp token_filter.cpp vocabulary.cpp)
target_link_libraries(sluice_grammar PUBLIC sluice_text)
