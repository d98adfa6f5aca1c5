# cmake -DOUTPUT=X.cpp -DFILES=A;B -P embed_files.cmake: writes the definition of page_files().
set(entries "")
set(own_folder "${CMAKE_CURRENT_LIST_DIR}/web")
foreach(path IN LISTS FILES)
  # The page's own files keep their place below web/. The libraries' go below lib/.
  cmake_path(ABSOLUTE_PATH path)
  cmake_path(IS_PREFIX own_folder "${path}" is_own)
  if(is_own)
    cmake_path(RELATIVE_PATH path BASE_DIRECTORY "${own_folder}" OUTPUT_VARIABLE name)
  else()
    string(REGEX MATCH "(fonts/)?[^/]+$" name "${path}")
    string(REPLACE ".min." "." name "lib/${name}")
  endif()
  file(READ "${path}" hex HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${hex}")
  string(APPEND entries "      {\"${name}\", \"${bytes}\"sv},\n")
endforeach()
file(WRITE "${OUTPUT}" "#include \"server/routes/page_files.h\"

std::span<const sluice::server::PageFile> sluice::server::page_files() {
  using namespace std::string_view_literals;
  static constexpr PageFile kFiles[] = {
${entries}  };
  return kFiles;
}
")
