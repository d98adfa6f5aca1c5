#include "chat/prompt_builder.h"

#include <algorithm>

#include "base/error.h"
#include "chat/document_text.h"
#include "chat/history.h"
#include "chat/markup.h"
#include "chat/prompt_text.h"

namespace sluice {
namespace {

using Tokens = std::span<const int32_t>;

constexpr int32_t kNoToken = -1;

size_t shared_length(Tokens a, Tokens b) {
  return std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first - a.begin();
}

std::vector<const ImageCells*> images_of(const std::vector<Message>& history) {
  std::vector<const ImageCells*> images;
  for (const Message& message : history) {
    for (const AttachedImage& image : message.images) images.push_back(image.cells.get());
  }
  return images;
}

// No text has the id of a cell.
std::vector<Picture> find_pictures(Tokens tokens, const std::vector<const ImageCells*>& images) {
  std::vector<Picture> pictures;
  auto at = tokens.begin();
  for (const ImageCells* image : images) {
    at = std::find(at, tokens.end(), image->tokens.front());
    pictures.emplace_back(image->picture).start = static_cast<int>(at - tokens.begin());
    at += std::ssize(image->tokens);
  }
  return pictures;
}

}  // namespace

struct PromptBuilder::State {
  struct Turn {
    enum class Kind : uint8_t { kUser, kAnswer, kOther };

    size_t start = 0;
    Kind kind = Kind::kOther;
  };

  State(const ChatTemplate& chat_template, const Tokenizer& tokenizer, const Dialect& dialect)
      : chat_template(chat_template),
        tokenizer(tokenizer),
        traits(chat_template, dialect),
        turn_open(traits.has_dialect_turns ? tokenizer.find(dialect.turn.open).value_or(kNoToken) : kNoToken),
        image_pad(tokenizer.find(dialect.image_pad).value_or(kNoToken)),
        user_header(dialect.header("user")),
        answer_header(dialect.header("assistant")),
        answer_header_tokens(tokenizer.encode(answer_header)) {}

  std::vector<int32_t> encode(const PromptText& text) const {
    return tokenizer.encode_quoted(text.rendering.text, text.rendering.quoted);
  }

  // The template has written one token for each image.
  std::vector<int32_t> with_cells(std::vector<int32_t> tokens, const std::vector<const ImageCells*>& images) const {
    if (images.empty()) return tokens;
    if (const auto places = std::ranges::count(tokens, image_pad); places != std::ssize(images))
      fail("the chat template made {} places for {} images", places, images.size());
    std::vector<int32_t> whole;
    auto image = images.begin();
    for (const int32_t& token : tokens) {
      const Tokens added = token == image_pad ? Tokens((*image++)->tokens) : Tokens(&token, 1);
      whole.insert(whole.end(), added.begin(), added.end());
    }
    return whole;
  }

  bool begins_with(Tokens tokens, std::string_view text) const {
    std::string start;
    for (size_t i = 0; i < tokens.size() && start.size() < text.size(); ++i) start += tokenizer.piece(tokens[i]);
    return start.starts_with(text);
  }

  // Only the template can write the token that opens a turn, so these are its real turns.
  std::vector<Turn> find_turns(Tokens tokens) const {
    std::vector<Turn> turns;
    for (size_t at = 0; at < tokens.size(); ++at) {
      if (tokens[at] != turn_open) continue;
      const Tokens rest = tokens.subspan(at);
      turns.push_back({at, begins_with(rest, answer_header) ? Turn::Kind::kAnswer
                           : begins_with(rest, user_header) ? Turn::Kind::kUser
                                                            : Turn::Kind::kOther});
    }
    return turns;
  }

  // Where another question about the same documents parts from this one, or 0. The tag's last token is left out, since
  // it may merge with what follows.
  size_t documents_end(Tokens tokens, size_t from, size_t to) const {
    size_t end = 0;
    std::string tail;
    for (size_t at = from; at < to; ++at) {
      tail += tokenizer.piece(tokens[at]);
      if (tail.find(kDocumentEnd) != std::string::npos) end = at;
      tail.erase(0, subtract_or_zero(tail.size(), kDocumentEnd.size() - 1));
    }
    return end;
  }

  // All but the first of Prompt::branch_points, in order. Templates differ in the turns that they make of results and
  // system messages, so the last query is found by counting answers from the end.
  std::vector<size_t> turn_points(const PromptText& text, Tokens tokens) const {
    const auto asks = [&](const Message& message) { return is_query(message, traits.dialect); };
    const auto last_query = std::find_if(text.history.rbegin(), text.history.rend(), asks);
    const auto is_answer = [](const Message& message) { return message.role == Role::kAssistant; };
    auto answers = std::count_if(text.history.rbegin(), last_query, is_answer) + (text.asks_for_answer ? 1 : 0);

    const std::vector<Turn> turns = find_turns(tokens);
    size_t system_end = 0, query_start = 0, first_header_end = 0, last_header_end = 0;
    for (auto turn = turns.rbegin(); turn != turns.rend(); ++turn) {
      if (turn->kind == Turn::Kind::kOther) continue;
      system_end = turn->start;
      if (turn->kind == Turn::Kind::kAnswer && answers > 0) {
        --answers;
        first_header_end = turn->start + shared_length(tokens.subspan(turn->start), answer_header_tokens);
        last_header_end = std::max(last_header_end, first_header_end);
      } else if (turn->kind == Turn::Kind::kUser && answers == 0 && query_start == 0) {
        query_start = turn->start;
      }
    }
    const bool has_document =
        last_query != text.history.rend() && last_query->content.find(kDocumentEnd) != std::string::npos;
    const size_t document_end =
        has_document ? documents_end(tokens, query_start, first_header_end > 0 ? first_header_end : tokens.size()) : 0;
    return {system_end, query_start, document_end, first_header_end, last_header_end};
  }

  // What this prompt shares with one that has the same tools and another system text, or none.
  size_t tools_end(const Conversation& conversation, const PromptText& text, Tokens tokens) const {
    if (conversation.tools.empty() || !traits.shows_tools_first) return 0;
    Conversation other{.tools = conversation.tools,
                       .thinking = conversation.thinking,
                       .reasoning_effort = conversation.reasoning_effort,
                       .template_arguments = conversation.template_arguments};
    const Message& first = text.history.front();
    if (first.role != Role::kSystem || trim(first.content).empty()) other.messages.push_back({Role::kSystem, "."});
    return shared_length(tokens, encode(write_prompt(other, chat_template, traits)));
  }

  const ChatTemplate& chat_template;
  const Tokenizer& tokenizer;
  const TemplateTraits traits;
  const int32_t turn_open;
  const int32_t image_pad;
  const std::string user_header;
  const std::string answer_header;
  const std::vector<int32_t> answer_header_tokens;
};

PromptBuilder::PromptBuilder(const ChatTemplate& chat_template, const Tokenizer& tokenizer, const Dialect& dialect)
    : state_(std::make_unique<State>(chat_template, tokenizer, dialect)) {}
PromptBuilder::~PromptBuilder() = default;

Prompt PromptBuilder::build(const Conversation& conversation) const {
  const PromptText text = write_prompt(conversation, state_->chat_template, state_->traits);
  const std::vector<const ImageCells*> images = images_of(text.history);
  Prompt prompt{.tokens = state_->with_cells(state_->encode(text), images),
                .opens_reasoning = text.opens_reasoning,
                .skips_reasoning = text.skips_reasoning,
                .continues_text = text.continues_text};
  prompt.pictures = find_pictures(prompt.tokens, images);
  std::vector<size_t> points = state_->turn_points(text, prompt.tokens);
  points.insert(points.begin(), state_->tools_end(conversation, text, prompt.tokens));
  prompt.shared_length = static_cast<int>(std::max(points[0], points[1]));
  for (const size_t point : points) {
    const int previous = prompt.branch_points.empty() ? 0 : prompt.branch_points.back();
    if (static_cast<int>(point) > previous && point < prompt.tokens.size()) {
      prompt.branch_points.push_back(static_cast<int>(point));
    }
  }
  return prompt;
}

Prompt PromptBuilder::build_start_of_next(Conversation conversation) const {
  const std::vector<ToolCall>& calls = conversation.messages.back().calls;
  Message next{.role = calls.empty() ? Role::kUser : Role::kTool, .content = "a"};
  if (!calls.empty()) next.call_id = calls.front().id;
  conversation.messages.push_back(std::move(next));
  conversation.continues_last_message = conversation.add_generation_prompt = false;
  Prompt prompt = build(conversation);
  size_t length = 0;
  if (const std::vector<State::Turn> turns = state_->find_turns(prompt.tokens); !turns.empty()) {
    length = turns.back().start;
  } else {
    // The last token that two messages share may still merge with the start of a third.
    conversation.messages.back().content = "1";
    length = std::max<size_t>(shared_length(prompt.tokens, build(conversation).tokens), 1) - 1;
  }
  prompt.tokens.resize(length);
  return {.tokens = std::move(prompt.tokens), .pictures = std::move(prompt.pictures)};
}

std::string PromptBuilder::render(const Conversation& conversation) const {
  return write_prompt(conversation, state_->chat_template, state_->traits).rendering.text;
}

const CallFormat& PromptBuilder::call_format() const { return *state_->traits.call_format; }
bool PromptBuilder::can_think() const { return state_->traits.can_think; }

bool PromptBuilder::shows_images() const { return state_->traits.shows_images && state_->image_pad != kNoToken; }

}  // namespace sluice
