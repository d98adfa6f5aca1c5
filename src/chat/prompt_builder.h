#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "chat/conversation.h"
#include "chat/dialects/dialect.h"
#include "model/picture.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace sluice {

// What an image becomes in a prompt.
struct ImageCells {
  std::vector<int32_t> tokens;
  Picture picture;  // As yet without its start.
};

struct Prompt {
  std::vector<int32_t> tokens;
  std::vector<Picture> pictures;
  // Rising lengths, each less than the whole, at which later prompts are likely to part from this one: after the
  // tools, after the system turn, before the last user message, after the last document in that message, after
  // the assistant header that follows it, and after the last assistant header.
  std::vector<int> branch_points;
  int shared_length = 0;  // Of the tools and the system turn, which other conversations are likely to have too.
  bool opens_reasoning = false;
  bool skips_reasoning = false;
  bool continues_text = false;  // It ends inside text that the client began: the reasoning if that is open.
};

// Renders any conversation with the model's own template, mending what the template would refuse. Threads may
// share one.
class PromptBuilder {
 public:
  // All must outlive the builder.
  PromptBuilder(const ChatTemplate& chat_template, const Tokenizer& tokenizer, const Dialect& dialect);
  ~PromptBuilder();

  // Every image must have its cells.
  Prompt build(const Conversation& conversation) const;
  // What every prompt begins with that goes on after the conversation's last message, an answer: with results if that
  // has calls, and otherwise with a user's message.
  Prompt build_start_of_next(Conversation conversation) const;
  std::string render(const Conversation& conversation) const;
  // The one that the template teaches.
  const CallFormat& call_format() const;
  bool can_think() const;
  bool shows_images() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace sluice
