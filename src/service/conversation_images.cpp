#include "service/conversation_images.h"

#include <algorithm>

#include "chat/attachments.h"
#include "chat/prompt_builder.h"
#include "service/request.h"

namespace sluice {
namespace {

// Tokens are counted for prompts longer than the context too, but a few bytes can stand for thousands of cells.
constexpr size_t kCountedCells = 1 << 18;

void find_cells(AttachedImage& image, ImageReader& reader, bool is_new) {
  if (!image.file) fail("it is no longer kept");
  const CheckedImage checked = reader.check(image.file, is_new);
  image.cells = std::make_shared<const ImageCells>(ImageCells{checked.tokens(), reader.picture(checked, 0)});
}

[[noreturn]] void refuse(const Message& message, const AttachedImage& image) {
  if (image.other_kind)
    fail("the attached {} cannot be read, since the model takes only text and images; send its text", image.other_kind);
  const std::string name = !image.name.empty()          ? image.name
                           : message.images.size() == 1 ? "the image"
                                                        : fmt::format("image {}", &image - message.images.data() + 1);
  fail("{} cannot be read: {}", name, image.problem);
}

}  // namespace

Conversation with_image_cells(Conversation conversation, ImageReader& reader, const std::string& obstacle,
                              int context) {
  const Message* question = newest_question(conversation);
  size_t cells = 0;
  for (Message& message : conversation.messages) {
    const bool is_new = &message == question;
    for (AttachedImage& image : message.images) {
      if (message.role != Role::kUser && message.role != Role::kTool) image.problem = "only text can be read";
      if (!obstacle.empty() && !image.other_kind) image.problem = obstacle;
      if (image.problem.empty()) image.problem = describe_failure([&] { find_cells(image, reader, is_new); });
      if (is_new && !image.problem.empty()) refuse(message, image);
      cells += image.cells ? image.cells->tokens.size() : 0;
      if (cells > kCountedCells) check_prompt_fits(cells, context);
    }
    if (!message.images.empty()) note_unreadable_images(message);
  }
  return conversation;
}

}  // namespace sluice
