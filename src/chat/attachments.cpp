#include "chat/attachments.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace sluice {

void append_content(Message& message, Message piece, std::string_view separator) {
  const bool ends_in_text = message.content.size() > (message.images.empty() ? 0 : message.images.back().at);
  const bool starts_with_text = !piece.content.empty() && (piece.images.empty() || piece.images.front().at > 0);
  if (ends_in_text && starts_with_text) message.content += separator;
  for (AttachedImage& image : piece.images) {
    image.at += message.content.size();
    message.images.push_back(std::move(image));
  }
  message.content += piece.content;
}

std::vector<std::string_view> texts_around_images(const Message& message) {
  const std::string_view content = message.content;
  std::vector<std::string_view> texts;
  size_t done = 0;
  for (const AttachedImage& image : message.images) {
    texts.push_back(content.substr(done, std::max(image.at, done) - done));
    done += texts.back().size();
  }
  texts.push_back(content.substr(done));
  return texts;
}

AttachedImage as_document(AttachedImage attached) {
  attached.other_kind = "file";
  attached.is_document = true;
  return attached;
}

const Message* newest_question(const Conversation& conversation) {
  std::vector<const Message*> turns;
  for (const Message& message : conversation.messages) {
    if (message.role != Role::kSystem) turns.push_back(&message);
  }
  if (conversation.continues_last_message && !turns.empty() && turns.back()->role == Role::kAssistant) turns.pop_back();
  if (turns.empty() || turns.back()->role != Role::kUser) return nullptr;
  return turns.size() > 1 && turns[turns.size() - 2]->role == Role::kTool ? nullptr : turns.back();
}

void note_unreadable_images(Message& message) {
  const std::vector<std::string_view> texts = texts_around_images(message);
  Message noted{.content = std::string(texts[0])};
  for (size_t i = 0; i < message.images.size(); ++i) {
    AttachedImage& image = message.images[i];
    if (image.problem.empty()) {
      image.at = noted.content.size();
      noted.images.push_back(std::move(image));
    } else {
      const std::string what = image.other_kind ? fmt::format("A {}", image.other_kind) : "An image";
      append_content(noted, {.content = left_out_note(what, image.problem)}, "\n");
    }
    append_content(noted, {.content = std::string(texts[i + 1])}, "\n");
  }
  message.content = std::move(noted.content);
  message.images = std::move(noted.images);
}

std::string left_out_note(std::string_view what, std::string_view reason) {
  return fmt::format("[{} was left out here, because {}.]", what, reason);
}

}  // namespace sluice
