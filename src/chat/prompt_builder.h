#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "chat/conversation.h"
#include "model/picture.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace sluice {

class TurnFiles;

// What an image becomes in a prompt.
struct ImageCells {
  std::vector<int32_t> tokens;
  Picture picture;  // As yet without its start.
};

struct Prompt {
  std::vector<int32_t> tokens;
  std::vector<Picture> pictures;
  // Rising lengths, each less than the whole, at which later prompts are likely to part from this one: after the
  // tools, after the system turn, before the last user message, after the assistant header that follows that
  // message, and after the last assistant header.
  std::vector<int> branch_points;
  bool opens_reasoning = false;
  bool continues_text = false;  // It ends inside text that the client began: the reasoning if that is open.
};

// Renders any conversation with the model's own template, mending what the template would refuse. Threads may
// share one.
class PromptBuilder {
 public:
  // Both must outlive the builder.
  PromptBuilder(const ChatTemplate& chat_template, const Tokenizer& tokenizer);
  ~PromptBuilder();

  // Every image must have its cells.
  Prompt build(const Conversation& conversation) const;
  // The template's own spelling, whatever has been remembered.
  std::string render(const Conversation& conversation) const;
  CallSyntax call_syntax() const;
  bool can_think() const;
  bool shows_images() const;

  // When `answer` comes back as the turn after `prompt`, build() uses `generated` (without the end token) in
  // place of the template's spelling of it, wherever both mean the same. It keeps a bounded number of turns.
  void remember(const Prompt& prompt, std::span<const int32_t> generated, const Message& answer);
  // Lets remembered turns outlive the process.
  void remember_in(TurnFiles files);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace sluice
