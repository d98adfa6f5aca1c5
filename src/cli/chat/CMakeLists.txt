pkg_check_modules(edit REQUIRED IMPORTED_TARGET libedit)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)

add_library(sluice_terminal_chat OBJECT
  answer_view.cpp chat.cpp chat_images.cpp chat_list.cpp history_file.cpp line_editor.cpp local_answerer.cpp markdown.cpp
  markdown_spans.cpp markdown_table.cpp message_json.cpp piped_lines.cpp remote_answerer.cpp saved_chat.cpp
  screen_text.cpp session.cpp shell_tool.cpp turn.cpp word_wrapper.cpp)
target_link_libraries(sluice_terminal_chat PRIVATE fmt::fmt nlohmann_json::nlohmann_json PkgConfig::edit PkgConfig::utf8proc)
# This code waits for the user and the model, so it is compiled quickly rather than well.
target_compile_options(sluice_terminal_chat PRIVATE -O0)
target_link_libraries(sluice PRIVATE sluice_terminal_chat)
