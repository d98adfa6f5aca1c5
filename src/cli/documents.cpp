#include "cli/documents.h"

#include "base/encoding/digest.h"
#include "chat/attachments.h"
#include "chat/document_text.h"
#include "cli/images.h"
#include "documents/pdf_reader.h"

namespace sluice::cli {
namespace {

// The model is not told which folder a file is in.
std::string name_for_model(const std::string& path) {
  return document_name(std::filesystem::path(path).filename().string());
}

// A text file, or a PDF's packed pages.
std::shared_ptr<const std::string> read_document_file(const std::string& path, bool draws_scans) {
  std::string file = read_attached_file(path);
  if (is_pdf(file, path)) file = parse_pdf(file, draws_scans);
  file.shrink_to_fit();
  return std::make_shared<const std::string>(std::move(file));
}

}  // namespace

void add_files(Command& command, std::vector<std::string>& files, const std::string& help) {
  command.add_list("--file", files, "FILE", help + "; may be repeated");
}

AttachedImage attach_document(const std::string& path) {
  AttachedImage attached{.name = name_for_model(path)};
  name_failure(path, [&] {
    attached.file = read_document_file(path, true);
    read_document(*attached.file);
  });
  attached.key = sha256_hex(*attached.file);
  return as_document(std::move(attached));
}

Message read_documents(std::span<const std::string> paths, bool can_see) {
  Message all;
  for (const std::string& path : paths) {
    name_failure(path, [&] {
      const Document document = read_document(*read_document_file(path, can_see));
      append_content(all, document_message(document, name_for_model(path), can_see));
    });
  }
  return all;
}

}  // namespace sluice::cli
