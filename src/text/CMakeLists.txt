pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)

set(jinja_sources
  access.cpp budget.cpp builtins.cpp evaluator.cpp expression_parser.cpp filters.cpp formatting.cpp functions.cpp
  lexer.cpp methods.cpp operators.cpp parser.cpp printing.cpp sequence_filters.cpp strings.cpp tests.cpp text.cpp
  value.cpp)
list(TRANSFORM jinja_sources PREPEND jinja/)

add_library(sluice_text STATIC
  added_tokens.cpp bpe.cpp chat_template.cpp nfc.cpp splitter.cpp text_stream.cpp tokenizer.cpp tokenizer_file.cpp
  unicode.cpp unicode_versions.cpp ${jinja_sources})
target_link_libraries(sluice_text PUBLIC sluice_base PRIVATE PkgConfig::PCRE2 PkgConfig::UTF8PROC)
add_subdirectory(grammar)
