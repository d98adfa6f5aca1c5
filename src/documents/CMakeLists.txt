add_folder_library(sluice_documents EXCEPT "^helper/")
target_link_libraries(sluice_documents PUBLIC sluice_base)
skip_optimisation(sluice_documents)

# The child process that reads PDFs. It loads PDFium from its own folder as it starts.
pkg_check_modules(helper_codecs REQUIRED IMPORTED_TARGET libjpeg zlib)
set(helper_folder ${PROJECT_BINARY_DIR}/libexec/sluice)
add_executable(sluice-pdf)
add_folder_sources(sluice-pdf FOLDERS helper)
target_link_libraries(sluice-pdf PRIVATE sluice_documents PkgConfig::helper_codecs)
skip_optimisation(sluice-pdf)
set_target_properties(sluice-pdf PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${helper_folder})

include(${PROJECT_SOURCE_DIR}/packaging/pdfium.cmake)
provide_pdfium(${helper_folder})
