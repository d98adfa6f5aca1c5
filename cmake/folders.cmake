# Adds the C++ files in and below FOLDERS (by default the current one) to `target`, but none that match EXCEPT.
#
# The files of one folder are compiled as one, since most of a file's time goes to headers that its neighbours read
# too. So names in anonymous namespaces must differ within a folder. A file with flags of its own is compiled alone.
# AS_ONE does the same across the folders below, which is worth it where they share large templates, like JSON's.
function(add_folder_sources target)
  cmake_parse_arguments(PARSE_ARGV 1 given "AS_ONE" "EXCEPT" "FOLDERS")
  if(NOT given_FOLDERS)
    set(given_FOLDERS .)
  endif()
  list(TRANSFORM given_FOLDERS APPEND /*.cpp)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${given_FOLDERS})
  if(given_EXCEPT)
    list(FILTER sources EXCLUDE REGEX ${given_EXCEPT})
  endif()
  target_sources(${target} PRIVATE ${sources})
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${SLUICE_UNITY} UNITY_BUILD_MODE GROUP)
  foreach(source IN LISTS sources)
    set(folder "")
    if(NOT given_AS_ONE)
      cmake_path(GET source PARENT_PATH folder)
    endif()
    string(MAKE_C_IDENTIFIER "${target}_${folder}" group)
    set_source_files_properties(${source} TARGET_DIRECTORY ${target} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

function(add_folder_library target)
  add_library(${target} STATIC)
  add_folder_sources(${target} ${ARGN})
endfunction()

# For code that waits for the user, the network or the model: it is compiled quickly rather than well.
function(skip_optimisation target)
  target_compile_options(${target} PRIVATE -O0)
endfunction()

# A linker keeps the first copy that it meets of a template or an inline function. So these libraries' objects go
# before those of skip_optimisation(), whose copies would slow down tokenizers, templates and JSON everywhere.
function(link_optimised_code_first target)
  foreach(library IN ITEMS sluice_base sluice_layout sluice_experts sluice_model sluice_formats sluice_text sluice_chat
                           sluice_engine ${ARGN})
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:${library}>)
  endforeach()
endfunction()

# Adds tests/FOLDER as one program. Tests run briefly, so they are compiled quickly rather than well.
function(add_unit_tests folder)
  cmake_parse_arguments(PARSE_ARGV 1 given "" "" "LIBRARIES")
  add_executable(${folder}_tests)
  add_folder_sources(${folder}_tests ${given_UNPARSED_ARGUMENTS})
  target_link_libraries(${folder}_tests PRIVATE ${given_LIBRARIES} GTest::gtest_main)
  target_include_directories(${folder}_tests PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_compile_definitions(${folder}_tests PRIVATE SLUICE_DEMO_CHECKPOINT="${PROJECT_SOURCE_DIR}/models/demo")
  target_compile_options(${folder}_tests PRIVATE -O0)
  add_test(NAME ${folder} COMMAND ${folder}_tests)
endfunction()

# GCC takes the files of such a group for headers, in which a member of an anonymous type would be a mistake.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
# From 13 on, it takes any look-up by a temporary key for a dangling reference.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-dangling-reference>)
endif()
