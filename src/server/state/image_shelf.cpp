#include "server/state/image_shelf.h"

#include "base/error.h"

namespace sluice::server {

void ImageShelf::keep(const api::ImageFiles& files, bool can_see) {
  try {
    for (const auto& [key, file] : files) {
      if (!can_see && !key.starts_with(api::kDocumentKeyMark)) continue;
      if (!store_.find(key)) store_.add(key, std::as_bytes(std::span(*file)));
    }
  } catch (const Error&) {
    // A later request gets a note in their place.
  }
}

void ImageShelf::restore(std::span<Message> messages, api::ImageFiles own, size_t most_bytes, MemoryLease& memory) {
  const auto load = [&](const std::string& key) -> std::shared_ptr<const std::string> {
    const std::shared_ptr<const ByteSource> kept = store_.find(key);
    if (!kept || kept->size() > most_bytes) return nullptr;
    most_bytes -= kept->size();
    memory.grow(kept->size());
    std::string file(kept->size(), '\0');
    kept->read(0, std::as_writable_bytes(std::span(file)));
    return std::make_shared<const std::string>(std::move(file));
  };
  for (auto message = messages.rbegin(); message != messages.rend(); ++message) {
    for (AttachedImage& image : message->images) {
      if (image.file || image.key.empty()) continue;
      std::shared_ptr<const std::string>& file = own[image.key];
      if (!file) file = load(image.key);
      image.file = file;
    }
  }
}

}  // namespace sluice::server
