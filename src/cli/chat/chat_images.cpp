#include "cli/chat/chat_images.h"

#include <algorithm>

#include "base/encoding/ascii.h"
#include "base/encoding/digest.h"
#include "base/io/private_folder.h"
#include "base/os/system.h"
#include "engine/reuse/cache_folder.h"
#include "hub/settings.h"
#include "terminal/output.h"

namespace sluice::cli {
namespace fs = std::filesystem;
namespace {

// One that is missing or damaged stays without a file.
void load_saved_file(AttachedImage& image, const fs::path& folder) {
  constexpr size_t kKeyDigits = 64;
  if (!is_hex(image.key, kKeyDigits) || !image.problem.empty()) return;
  describe_failure([&] {
    if (!image.is_document) {
      image.file = read_image_file(folder / image.key);
    } else if (std::string file = read_attached_file(folder / image.key); sha256_hex(file) == image.key) {
      image.file = std::make_shared<const std::string>(std::move(file));
    }
  });
}

}  // namespace

AttachedImage attach_image(const std::string& path) {
  AttachedImage image{.file = read_image_file(path), .name = path};
  image.key = sha256_hex(*image.file);
  return image;
}

std::string typed_path(const std::string& text) {
  if (std::error_code ignored; fs::exists(text, ignored)) return text;
  std::string path;
  char quote = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (quote ? text[i] == quote : text[i] == '\'' || text[i] == '"') {
      quote = quote ? '\0' : text[i];
    } else {
      path += text[!quote && text[i] == '\\' && i + 1 < text.size() ? ++i : i];
    }
  }
  return path.starts_with("~/") ? environment("HOME") + path.substr(1) : path;
}

void hold_newest_images(std::span<Message> messages, const fs::path& folder) {
  std::vector<AttachedImage*> by_need;
  for (auto message = messages.rbegin(); message != messages.rend(); ++message) {
    for (AttachedImage& image : message->images) by_need.push_back(&image);
  }
  // After the last message's own come the documents, so that no run of photos pushes one out.
  const auto older = by_need.begin() + (messages.empty() ? 0 : std::ssize(messages.back().images));
  std::stable_partition(older, by_need.end(), [](const AttachedImage* image) { return image->is_document; });
  size_t bytes = 0;
  for (AttachedImage* image : by_need) {
    const bool was_held = image->file != nullptr;
    if (!was_held && bytes < kMaxChatImageBytes) load_saved_file(*image, folder);
    bytes += image->file ? image->file->size() : 0;
    if (bytes > kMaxChatImageBytes) image->file.reset();
    if (image->is_document && !image->file && image->problem.empty()) {
      image->problem = "it is no longer kept";
      warn(fmt::format("the model no longer reads {}, since {}; /file adds it again", image->name,
                       bytes < kMaxChatImageBytes ? "the chat's copy is missing or damaged"
                                                  : "the chat's newer files fill the memory for them"));
    }
  }
}

void save_images(std::span<const Message> messages, const fs::path& folder) {
  for (const Message& message : messages) {
    for (const AttachedImage& image : message.images) {
      // A document that is added again replaces its copy, which may have been damaged.
      const bool is_fresh = image.is_document && &message == &messages.back();
      if (std::error_code ignored; !image.file || (!is_fresh && fs::exists(folder / image.key, ignored))) continue;
      make_way_in_cache(prefix_cache_folder(), folder, image.file->size());
      create_private_subfolder(folder);
      replace_file(folder / image.key, *image.file);
    }
  }
}

}  // namespace sluice::cli
