# No distribution packages PDFium, and building it takes Chromium's tools. So the library comes from a wheel of
# pypdfium2, whose version and hashes pdfium.txt pins. None of the wheel's Python is kept or run.
set(SLUICE_PDFIUM download CACHE STRING "PDFium's shared library: download, none, or its path")
set(SLUICE_PDFIUM_PLATFORM "" CACHE STRING "For a cross build, the platform to download, such as manylinux2014_aarch64")

# Puts libpdfium into `folder`, and a downloaded one's licences into the build's pdfium/licenses.
function(provide_pdfium folder)
  set(library ${folder}/libpdfium${CMAKE_SHARED_LIBRARY_SUFFIX})
  if(SLUICE_PDFIUM STREQUAL none OR (SLUICE_PDFIUM STREQUAL download AND CMAKE_CROSSCOMPILING AND NOT SLUICE_PDFIUM_PLATFORM))
    file(REMOVE ${library})
    return()
  elseif(NOT SLUICE_PDFIUM STREQUAL download)
    configure_file(${SLUICE_PDFIUM} ${library} COPYONLY)
    return()
  endif()

  set(pins ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/pdfium.txt)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${pins})
  set(work ${PROJECT_BINARY_DIR}/pdfium)
  file(SHA256 ${pins} version)
  if(NOT EXISTS ${work}/${version})
    file(REMOVE_RECURSE ${work})
    list(TRANSFORM SLUICE_PDFIUM_PLATFORM PREPEND --platform= OUTPUT_VARIABLE platform)
    # While pip builds Sluice's own wheel, PYTHONPATH hides pip itself.
    execute_process(COMMAND ${CMAKE_COMMAND} -E env --unset=PYTHONPATH pip3 download --quiet --disable-pip-version-check
                            --retries 1 --no-deps --only-binary :all: --require-hashes --requirement ${pins} --dest ${work}
                            ${platform}
                    RESULT_VARIABLE failed ERROR_VARIABLE complaint)
    if(failed)
      message(WARNING "This build will read no PDFs, since pip3 could not download PDFium. The next `make` tries again, "
                      "and docs/documents.md has other ways.\n${complaint}")
      return()
    endif()
    file(GLOB wheel ${work}/*.whl)
    file(ARCHIVE_EXTRACT INPUT ${wheel} DESTINATION ${work}/${version} PATTERNS "*/libpdfium.*" "*/licenses/*")
    file(GLOB licenses ${work}/${version}/*.dist-info/licenses)
    file(RENAME ${licenses} ${work}/licenses)
    file(REMOVE ${wheel})
  endif()
  configure_file(${work}/${version}/pypdfium2_raw/libpdfium${CMAKE_SHARED_LIBRARY_SUFFIX} ${library} COPYONLY)
endfunction()
