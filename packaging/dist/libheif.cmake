# For CMAKE_PROJECT_INCLUDE. Compiles libheif as one file, which is much quicker, but for the files whose names clash.
function(compile_as_one)
  set_target_properties(heif PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 COMPILE_FLAGS -O1)
  file(GLOB apart libheif/plugins/*.cc libheif/image-items/tiled.cc libheif/codecs/*vc_dec.cc libheif/codecs/*vc_enc.cc)
  set_source_files_properties(${apart} TARGET_DIRECTORY heif PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()
cmake_language(DEFER CALL compile_as_one)
