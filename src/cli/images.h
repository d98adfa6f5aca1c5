#pragma once

#include "chat/conversation.h"
#include "chat/dialects/dialect.h"
#include "engine/options.h"
#include "text/tokenizer.h"
#include "vision/image_reader.h"

namespace sluice::cli {

constexpr size_t kMaxImageFileBytes = 32 * kMiB;

// Puts "PATH cannot be read: " before the reason with which `work` fails.
void name_failure(const std::string& path, FunctionRef<void()> work);
// The bytes of an image or a document. Its errors are reasons.
std::string read_attached_file(const std::string& path);
// Fails, naming the file, unless its header and length are those of an image.
std::shared_ptr<const std::string> read_image_file(const std::string& path);

// The --image files of a command that runs one prompt.
class PromptImages {
 public:
  // `reader` must outlive it.
  PromptImages(const ModelSource& source, ImageReader& reader, std::span<const std::string> paths);

  // The scanned pages of --file, which come before the other images.
  void add_scans(const Message& documents);
  // A prompt without a template, with a place for each image. Control tokens count in `text`, but not in `documents`.
  std::vector<int32_t> encode_raw(const Message& documents, std::string_view text, const Tokenizer& tokenizer) const;

  // Puts each image's cells in the place of the dialect's image token. If there are none and `may_prepend`, the images
  // come first.
  std::vector<Picture> place(std::vector<int32_t>& tokens, const Tokenizer& tokenizer, bool may_prepend);
  // With the memory that encoding takes.
  EngineOptions with_memory(EngineOptions options) const;

  double seconds() const { return reader_.encoding_seconds(); }
  // A line for the report, or nothing.
  std::string describe() const;

 private:
  std::vector<int32_t> frame(const Tokenizer& tokenizer) const;

  const Dialect& dialect_;
  ImageReader& reader_;
  std::vector<CheckedImage> images_;
  int scans_ = 0;
};

}  // namespace sluice::cli
