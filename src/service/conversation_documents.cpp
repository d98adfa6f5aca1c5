#include "service/conversation_documents.h"

#include <algorithm>

#include "base/encoding/utf8.h"
#include "chat/attachments.h"
#include "chat/document_text.h"
#include "chat/markup.h"

namespace sluice {
namespace {

// Tokenizing takes many times a text's size, so a long one is counted in pieces.
constexpr size_t kCountedPieceBytes = 64 * kKiB;
// Besides the pages: the message that is made of them, the whole one that it joins, and a waiting request's copy.
constexpr size_t kCopiesOfText = 3;

// It stops soon after `enough`.
size_t count_text_tokens(std::string_view text, const Tokenizer& tokenizer, size_t enough) {
  size_t tokens = 0;
  while (!text.empty() && tokens <= enough) {
    std::string_view piece = text.substr(0, kCountedPieceBytes);
    while (piece.size() < text.size() && count_characters(text.substr(piece.size(), 1)) == 0)
      piece = text.substr(0, piece.size() + 1);
    tokens += tokenizer.encode_plain(piece).size();
    text.remove_prefix(piece.size());
  }
  return tokens;
}

class DocumentReader {
 public:
  DocumentReader(const Service& service, TakeMemory take_memory) : service_(service), take_memory_(take_memory) {}

  void read_all(Message& message, bool is_new) {
    const bool can_see = service_.model().can_see && (message.role == Role::kUser || message.role == Role::kTool);
    const std::vector<std::string_view> texts = texts_around_images(message);
    Message whole{.content = std::string(texts[0])};
    for (size_t i = 0; i < message.images.size(); ++i) {
      AttachedImage& attached = message.images[i];
      attached.at = 0;
      append_content(whole,
                     attached.is_document ? read_or_note(attached, is_new, can_see) : Message{.images = {attached}},
                     "\n\n");
      whole.content += texts[i + 1];
    }
    message.content = std::move(whole.content);
    message.images = std::move(whole.images);
  }

 private:
  Message read_or_note(const AttachedImage& attached, bool is_new, bool can_see) {
    try {
      Message text = read(attached, is_new, can_see);
      check_length(text, attached, is_new);
      return text;
    } catch (const UnreadableDocument& reason) {
      if (!is_new) return {.content = document_note(attached.name, reason.what()) + "\n\n"};
      throw Refusal(Refusal::Kind::kInvalid, fmt::format("{} cannot be read: {}", name_of(attached), reason.what()));
    } catch (const PdfReaderBusy& busy) {
      throw Refusal(Refusal::Kind::kBusy, busy.what());
    }
  }

  Message read(const AttachedImage& attached, bool is_new, bool can_see) {
    if (!attached.problem.empty()) fail_to_read("{}", attached.problem);
    if (!attached.file) fail_to_read("it is no longer kept");
    std::string_view file = *attached.file;
    std::string pages;
    if (is_pdf(file, attached.name)) {
      pages = parse_pdf_once(file, {.draws_scans = can_see, .tries_again = is_new, .spent_seconds = spent_seconds_},
                             take_memory_);
      file = pages;
    }
    take_memory_(file.size());
    const Document document = read_document(file);
    size_t text_bytes = 0;
    for (const Page& page : document.pages) text_bytes += sizeof page + page.text.size();
    take_memory_(kCopiesOfText * text_bytes);
    return document_message(document, attached.name, can_see);
  }

  void check_length(const Message& document, const AttachedImage& attached, bool is_new) const {
    const size_t context = service_.model().context;
    size_t tokens = 0;
    if (!document.images.empty()) {
      Conversation scans{.messages = {{.role = Role::kTool, .images = document.images}}};
      for (AttachedImage& scan : scans.messages[0].images) scan.at = 0;
      tokens = std::ranges::count_if(service_.build_prompt(scans).tokens, [](int32_t token) { return token < 0; });
    }
    if (tokens + document.content.size() <= context) return;  // A token takes at least a byte.
    tokens += count_text_tokens(valid_utf8(document.content), service_.tokenizer(), is_new ? SIZE_MAX : context);
    if (tokens <= context) return;
    if (!is_new) fail_to_read("it is longer than the context of {} tokens", context);
    // It starts as check_prompt_fits() does, for the clients that know that wording.
    throw Refusal(Refusal::Kind::kTooLong,
                  fmt::format("prompt is too long: {} tokens > {} maximum; {} alone is longer than the context", tokens,
                              context, name_of(attached)));
  }

  static std::string name_of(const AttachedImage& attached) {
    return attached.name.empty() ? "the attached file" : attached.name;
  }

  const Service& service_;
  TakeMemory take_memory_;
  double spent_seconds_ = 0;
};

bool holds_document(const Message& message) { return std::ranges::any_of(message.images, &AttachedImage::is_document); }

}  // namespace

bool has_documents(const Conversation& conversation) {
  return std::ranges::any_of(conversation.messages, holds_document);
}

Conversation with_documents(Conversation conversation, const Service& service, TakeMemory take_memory) {
  const Message* question = newest_question(conversation);
  DocumentReader reader(service, take_memory);
  // The newest first: its error is then quick, and older files cannot use up its time.
  for (auto message = conversation.messages.rbegin(); message != conversation.messages.rend(); ++message) {
    if (holds_document(*message)) reader.read_all(*message, &*message == question);
  }
  return conversation;
}

}  // namespace sluice
