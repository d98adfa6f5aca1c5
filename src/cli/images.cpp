#include "cli/images.h"

#include <algorithm>
#include <array>
#include <cstdio>

#include "base/error.h"
#include "base/io/descriptor.h"
#include "chat/attachments.h"
#include "cli/report.h"

namespace sluice::cli {

void name_failure(const std::string& path, FunctionRef<void()> work) {
  if (const std::string problem = describe_failure(work); !problem.empty())
    fail("{} cannot be read: {}", path, problem);
}

std::string read_attached_file(const std::string& path) {
  // It may be a pipe.
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rb"), std::fclose);
  if (!file) fail("{}", last_system_error());
  std::string bytes;
  std::array<char, 64 * kKiB> piece{};
  while (const size_t count = std::fread(piece.data(), 1, piece.size(), file.get())) {
    if (bytes.size() + count > kMaxImageFileBytes)
      fail("it is larger than the limit of {} MiB", kMaxImageFileBytes / kMiB);
    bytes.append(piece.data(), count);
  }
  if (std::ferror(file.get())) fail("{}", last_system_error());
  return bytes;
}

std::shared_ptr<const std::string> read_image_file(const std::string& path) {
  std::string bytes;
  name_failure(path, [&] {
    bytes = read_attached_file(path);
    [[maybe_unused]] const vision::ImageFile checked(bytes);
  });
  return std::make_shared<const std::string>(std::move(bytes));
}

PromptImages::PromptImages(const ModelSource& source, ImageReader& reader, std::span<const std::string> paths)
    : dialect_(find_dialect(source.config().dialect)), reader_(reader) {
  for (const std::string& path : paths) {
    const std::shared_ptr<const std::string> file = read_image_file(path);
    name_failure(path, [&] { images_.push_back(reader_.check(file)); });
  }
}

void PromptImages::add_scans(const Message& documents) {
  for (const AttachedImage& scan : documents.images)
    name_failure(scan.name, [&] { images_.insert(images_.begin() + scans_++, reader_.check(scan.file)); });
}

std::vector<int32_t> PromptImages::frame(const Tokenizer& tokenizer) const {
  return tokenizer.encode(
      fmt::format("{}{}{}", dialect_.image_frame.open, dialect_.image_pad, dialect_.image_frame.close));
}

std::vector<int32_t> PromptImages::encode_raw(const Message& documents, std::string_view text,
                                              const Tokenizer& tokenizer) const {
  std::vector<int32_t> tokens = tokenizer.prefix();
  const auto add = [&tokens](const std::vector<int32_t>& more) {
    tokens.insert(tokens.end(), more.begin(), more.end());
  };
  for (int index = 0; const std::string_view piece : texts_around_images(documents)) {
    if (index++ > 0) add(frame(tokenizer));
    add(tokenizer.encode_plain(piece));
  }
  if (text.find(dialect_.image_pad) == std::string_view::npos) {
    for (int index = scans_; index < std::ssize(images_); ++index) add(frame(tokenizer));
  }
  add(tokenizer.encode(text));
  return tokens;
}

std::vector<Picture> PromptImages::place(std::vector<int32_t>& tokens, const Tokenizer& tokenizer, bool may_prepend) {
  std::vector<Picture> pictures;
  if (images_.empty()) return pictures;
  const std::optional<int32_t> pad = tokenizer.find(dialect_.image_pad);
  if (!pad) fail("the model's tokenizer has no {}", dialect_.image_pad);
  if (may_prepend && std::ranges::count(tokens, *pad) == 0) {
    const std::vector<int32_t> empty = frame(tokenizer);
    for (size_t i = 0; i < images_.size(); ++i) tokens.insert(tokens.begin(), empty.begin(), empty.end());
  }
  if (const auto places = std::ranges::count(tokens, *pad); places != std::ssize(images_))
    fail("the prompt has {} {} for {} --image; it needs one for each", places - scans_, dialect_.image_pad,
         images_.size() - scans_);
  for (const CheckedImage& image : images_) {
    const auto place = tokens.erase(std::ranges::find(tokens, *pad));
    pictures.push_back(reader_.picture(image, static_cast<int>(place - tokens.begin())));
    const std::vector<int32_t> cells = image.tokens();
    tokens.insert(place, cells.begin(), cells.end());
  }
  return pictures;
}

EngineOptions PromptImages::with_memory(EngineOptions options) const {
  options.image_memory = [this](Device& device) {
    EncodingMemory most;
    for (const CheckedImage& image : images_) {
      const EncodingMemory one = reader_.memory(device, image);
      most = {std::max(most.host_bytes, one.host_bytes), std::max(most.device_bytes, one.device_bytes)};
    }
    return most;
  };
  if (!images_.empty()) options.reserved_bytes += ImageReader::kKeptBytes;
  return options;
}

std::string PromptImages::describe() const {
  if (images_.empty()) return "";
  int tokens = 0;
  for (const CheckedImage& image : images_) tokens += image.rows * image.columns;
  return report_line("images", fmt::format("{} tokens, encoded in {:.2f} s", tokens, seconds()));
}

}  // namespace sluice::cli
