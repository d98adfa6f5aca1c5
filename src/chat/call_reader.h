#pragma once

#include <memory>
#include <string_view>

#include "chat/argument_writer.h"
#include "chat/conversation.h"

namespace sluice {

// Reads what follows a call's name, up to but without </tool_call>.
class CallReader {
 public:
  // `writer` must outlive the reader.
  static std::unique_ptr<CallReader> create(CallSyntax syntax, ArgumentWriter& writer);
  virtual ~CallReader() = default;

  // Returns how much of the valid UTF-8 in `text` it has used. The rest must be offered again.
  size_t read(std::string_view text, bool is_last);
  bool ended() const { return ended_; }

 protected:
  // Reads a little of `text`, which is not empty. Returns false if more is needed first.
  virtual bool step(std::string_view& text, bool is_last) = 0;
  void end() { ended_ = true; }

 private:
  bool ended_ = false;
};

}  // namespace sluice
