#include "fuzz/targets.h"

#include <algorithm>
#include <cmath>

#include "api/anthropic/request.h"
#include "api/custom_tools.h"
#include "api/infill.h"
#include "api/ollama/request.h"
#include "api/openai/request.h"
#include "api/responses/input_items.h"
#include "api/responses/request.h"
#include "api/retrieval.h"
#include "chat/answer_parser.h"
#include "chat/constraint.h"
#include "chat/prompt_builder.h"
#include "server/http/request_body.h"

namespace sluice::fuzz {
namespace {

const Tokenizer& demo_tokenizer() {
  static const Tokenizer tokenizer = Tokenizer::load(Folder(SLUICE_DEMO_CHECKPOINT));
  return tokenizer;
}

class OneFile final : public FileSet {
 public:
  explicit OneFile(std::string_view text) : file_(std::make_shared<TextBytes>("input", std::string(text))) {}

  std::string describe(const std::string& name) const override { return name; }
  bool contains(const std::string& name) const override { return name == "tokenizer.json"; }
  std::vector<std::string> list(const std::string&) const override { return {"tokenizer.json"}; }
  std::shared_ptr<const ByteSource> open(const std::string&) const override { return file_; }

 private:
  std::shared_ptr<const ByteSource> file_;
};

void load_tokenizer(std::string_view input) {
  const Tokenizer tokenizer = Tokenizer::load(OneFile(input));
  for (const int32_t id : tokenizer.encode("He's 123 héllo, e\u0301 河水 <|im_end|>\r\n\n  x")) {
    expect(id >= 0 && id < tokenizer.size(), "a token is outside the vocabulary");
    tokenizer.piece(id);
  }
}

void render_template(std::string_view input) {
  static const Json variables = Json::parse(R"({
    "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Héllo"},
                 {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "f", "arguments": {"a": 1}}}]},
                 {"role": "tool", "content": "2"}],
    "tools": [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}],
    "s": " Héllo, 河水 ", "n": null, "nums": [3, 1, 2], "d": {"b": 1, "a": [true, null]}, "big": 18446744073709551615,
    "people": [{"name": "bo", "age": 30, "pet": {"kind": "cat"}}, {"name": "Al", "age": 20.5}]})");
  ChatTemplate(input).render_quoted(variables);
}

// A second line is the answer that is tried first. Where the schema forbids it, any token will do.
void follow_schema(std::string_view input) {
  static const int32_t end = demo_tokenizer().find("<|im_end|>").value_or(0);
  static const ConstraintCompiler compiler(demo_tokenizer(), {end}, *find_dialect("qwen").call_formats.back());
  const size_t line_end = std::min(input.find('\n'), input.size());
  AnswerShape shape;
  if (input.size() % 3 == 0) {
    shape.calls.push_back({"f", "", parse_json(input.substr(0, line_end), "input")});
  } else {
    shape.schema = parse_json(input.substr(0, line_end), "input");
  }
  const std::unique_ptr<Constraint> constraint = compiler.compile(shape);
  std::vector<int32_t> wanted = demo_tokenizer().encode_plain(input.substr(line_end, 80));
  if (!wanted.empty()) wanted.push_back(end);
  std::vector<float> logits;
  for (size_t step = 0; step < std::max<size_t>(12, wanted.size()); ++step) {
    logits.assign(demo_tokenizer().size(), 0);
    constraint->mask(logits);
    size_t token = step < wanted.size() ? wanted[step] : (input.size() + step) * 2654435761U % logits.size();
    for (size_t tried = 0; logits[token] != 0; token = (token + 1) % logits.size()) {
      expect(++tried < logits.size(), "no token may follow");
    }
    if (token == static_cast<size_t>(end)) return static_cast<void>(constraint->find_flaw());
    constraint->accept(static_cast<int32_t>(token));
  }
}

std::string parse_in_pieces(const Dialect& dialect, const CallFormat& calls, const AnswerParser::Settings& settings,
                            std::string_view text, size_t piece) {
  AnswerParser parser(dialect, calls, settings);
  for (size_t at = 0; at < text.size() && !parser.is_done(); at += piece) parser.push(text.substr(at, piece));
  parser.finish(false);
  const Message& message = parser.message();
  std::string all = message.reasoning + '\0' + message.content;
  for (const ToolCall& call : message.calls) {
    const bool is_open = parser.has_open_call() && &call == &message.calls.back();
    expect(is_open || Json::accept(call.arguments), "a finished call's arguments are not JSON");
    all += '\0' + call.name + '\0' + call.arguments;
  }
  return all;
}

// The first byte chooses the settings.
void parse_answer(std::string_view input) {
  static const Json parameters = Json::parse(R"({"type": "object", "properties": {"s": {"type": "string"},
    "n": {"type": "number"}, "b": {"type": "boolean"}, "a": {"type": "array"}, "o": {"type": ["object", "null"]}}})");
  if (input.empty()) return;
  AnswerParser::Settings settings;
  settings.starts_in_reasoning = (input[0] & 17) == 1;
  const Dialect& dialect = find_dialect(input[0] & 16 ? "granite" : "qwen");
  const CallFormat& calls = input[0] & 2 ? *dialect.call_formats.front() : *dialect.call_formats.back();
  settings.single_call = input[0] & 4;
  if (input[0] & 8) settings.stop_strings = {"STOP", "é\n"};
  settings.tools.push_back({"f", "", parameters});
  expect(parse_in_pieces(dialect, calls, settings, input.substr(1), input.size()) ==
             parse_in_pieces(dialect, calls, settings, input.substr(1), 1),
         "the answer depends on how its bytes are cut");
}

class Body final : public server::Exchange {
 public:
  explicit Body(std::string_view text, server::HttpRequest request = {}) : request_(std::move(request)), text_(text) {}

  const server::HttpRequest& request() const override { return request_; }
  std::string read_body(FunctionRef<void(size_t)> on_growth) override {
    on_growth(text_.size());
    return std::string(text_);
  }
  void add_header(std::string_view, std::string_view) override {}
  void send(int, std::string_view, std::string_view) override {}
  void pad() override {}
  void begin_stream(std::string_view) override {}
  void write(std::string_view) override {}
  bool is_streaming() const override { return false; }
  int status() const override { return 0; }
  void end_connection_after() override {}
  double silent_seconds() const override { return 0; }
  bool client_is_gone() override { return false; }

 private:
  server::HttpRequest request_;
  std::string_view text_;
};

void build_prompt(Conversation conversation) {
  static const ChatTemplate chat_template = ChatTemplate::load(Folder(SLUICE_DEMO_CHECKPOINT));
  static const PromptBuilder builder(chat_template, demo_tokenizer(), find_dialect("qwen"));
  static const auto cells = std::make_shared<const ImageCells>(ImageCells{.tokens = {-2, -3}});
  // The service does this before it builds a prompt.
  for (Message& message : conversation.messages) {
    for (AttachedImage& image : message.images) image.cells = cells;
  }
  builder.build(conversation);
}

// The first two lines are the headers Content-Encoding and Content-Type.
void unpack_body(std::string_view input) {
  server::HttpRequest request;
  for (const char* name : {"content-encoding", "content-type"}) {
    const size_t end = input.find('\n');
    if (end == std::string_view::npos) return;
    request.headers.emplace_back(name, input.substr(0, end));
    input.remove_prefix(end + 1);
  }
  server::RequestMemory memory(64 << 20);
  server::MemoryLease lease(memory);
  Body http(input, std::move(request));
  server::read_json_body(http, 1 << 20, lease);
}

void read_responses(const api::Field& body) {
  const api::Field items = body["input"].array();
  api::ImageFiles files;
  for (const api::Field& item : items.items()) api::without_payloads(item, files);
  build_prompt(api::read_responses_request(body, items).chat.conversation);
  api::input_items_page(items, "resp_1", body);
}

void read_custom_input(std::string_view arguments) {
  api::CustomInputReader reader;
  for (size_t at = 0; at < arguments.size(); at += 3) reader.push(arguments.substr(at, 3));
}

// The first byte chooses the API.
void read_request(std::string_view input) {
  if (input.empty()) return;
  if (input[0] == 't') return read_custom_input(input.substr(1));
  server::RequestMemory memory(64 << 20);
  server::MemoryLease lease(memory);
  Body http(input.substr(1));
  const Json json = server::read_json_body(http, input.size(), lease);
  const api::Field body(json);
  switch (input[0]) {
    case 'a': build_prompt(api::read_anthropic_request(body).conversation); break;
    case 'c': api::read_choice_count(body, api::read_completion_requests(body).prompts.size()); break;
    case 'e':
      api::read_embedding_request(body, true);
      api::read_vector_encoding(body);
      break;
    case 'i': api::read_infill_request(body); break;
    case 'k':
      api::read_rerank_request(body);
      api::read_ranking_shape(body);
      break;
    case 'g': api::read_ollama_raw(body); break;
    case 'o': build_prompt(api::read_ollama_chat(body).conversation); break;
    case 'r': read_responses(body); break;
    default: build_prompt(api::read_chat_request(body).conversation);
  }
}

// Those that open a model differ in their seeds.
constexpr Target kTargets[] = {{"safetensors", open_any_model},
                               {"quantized", open_any_model},
                               {"gguf", open_any_model},
                               {"side", open_any_model},
                               {"peers", open_any_model},
                               {"packed", open_any_model},
                               {"blocks", convert_blocks},
                               {"tokenizer", load_tokenizer},
                               {"vocabulary", load_vocabulary},
                               {"template", render_template},
                               {"schema", follow_schema},
                               {"answer", parse_answer},
                               {"request", read_request},
                               {"body", unpack_body},
                               {"image", decode_image},
                               {"document", read_any_document},
                               {"config", read_config},
                               {"stores", list_stores},
                               {"chat", read_saved_chat},
                               {"background", read_server_record},
                               {"name", read_name},
                               {"listing", read_listing}};

}  // namespace

std::span<const Target> targets() { return kTargets; }

}  // namespace sluice::fuzz
