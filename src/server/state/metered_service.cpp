#include "server/state/metered_service.h"

#include "service/conversation_documents.h"

namespace sluice::server {
namespace {

size_t text_cost(std::string_view text) { return text.size() * kCostPerPromptByte; }

size_t json_cost(const Json& value) {
  size_t cost = kCostPerPromptPart;
  if (value.is_string()) return cost + text_cost(value.get_ref<const std::string&>());
  if (!value.is_structured()) return cost;
  for (auto member = value.begin(); member != value.end(); ++member) {
    cost += json_cost(*member) + (value.is_object() ? text_cost(member.key()) : 0);
  }
  return cost;
}

// The text is parsed for the template, and no value of it takes less than a comma or a bracket.
size_t arguments_cost(std::string_view text) {
  size_t values = 1;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') in_string = !in_string;
    if (in_string) {
      i += text[i] == '\\';
    } else {
      values += text[i] == ',' || text[i] == '[' || text[i] == '{';
    }
  }
  return text_cost(text) + values * kCostPerPromptPart;
}

size_t prompt_cost(const Conversation& conversation) {
  size_t cost = json_cost(conversation.template_arguments);
  for (const Tool& tool : conversation.tools) {
    cost += 2 * kCostPerPromptPart + text_cost(tool.name) + text_cost(tool.description) + json_cost(tool.parameters);
  }
  for (const Message& message : conversation.messages) {
    cost += 2 * kCostPerPromptPart + text_cost(message.content) + text_cost(message.reasoning);
    cost += 4 * kCostPerPromptPart * message.images.size();
    for (const ToolCall& call : message.calls) {
      cost += 2 * kCostPerPromptPart + text_cost(call.name) + arguments_cost(call.arguments);
    }
  }
  return cost;
}

size_t prompt_cost(const TextRequest& request) {
  const auto* text = std::get_if<std::string>(&request.prompt);
  size_t cost = text ? text_cost(*text) : 0;
  if (!request.infill) return cost;
  for (const Infill::OtherFile& file : request.infill->other_files) cost += text_cost(file.name) + text_cost(file.text);
  return cost + text_cost(request.infill->suffix);
}

// Texts are tokenized one after another.
size_t tokenizing_cost(const std::vector<std::string>& texts) {
  size_t longest = 0;
  for (const std::string& text : texts) longest = std::max(longest, text.size());
  return longest * kCostPerPromptByte;
}

// No byte gives more than one token. `shared_bytes` go before each text, besides a prompt or a template of the model's.
size_t token_cost(const std::vector<std::string>& texts, size_t shared_bytes, int context) {
  size_t cost = 0;
  for (const std::string& text : texts)
    cost += kCostPerPromptPart + sizeof(int32_t) * std::min<size_t>(shared_bytes + text.size(), context);
  return cost;
}

// Holds more of a lease for the length of a scope.
class Loan {
 public:
  Loan(MemoryLease& memory, size_t bytes) : memory_(memory), bytes_(bytes) { memory.grow(bytes); }
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan() { memory_.shrink(bytes_); }

 private:
  MemoryLease& memory_;
  size_t bytes_;
};

// What a document costs is known only once it has been read.
Conversation read_documents(const Conversation& conversation, const Service& service, MemoryLease& memory) {
  return with_documents(conversation, service, [&memory](size_t bytes) { memory.grow(bytes); });
}

}  // namespace

std::unique_ptr<Reply> MeteredService::start(const ChatRequest& request) {
  if (has_documents(request.conversation)) {
    ChatRequest read = request;
    read.conversation = read_documents(request.conversation, *this, memory_);
    return start(read);
  }
  const Loan loan(memory_, prompt_cost(request.conversation));
  return hold(service_().start(request), request.options);
}

std::unique_ptr<Reply> MeteredService::start(const TextRequest& request) {
  const Loan loan(memory_, prompt_cost(request));
  return hold(service_().start(request), request.options);
}

// The queue has no bound but this: a reply that waits holds its tokens and its grammar.
std::unique_ptr<Reply> MeteredService::hold(std::unique_ptr<Reply> reply, const GenerationOptions& options) {
  memory_.grow(reply->prompt_tokens() * kCostPerQueuedToken + (options.schema ? json_cost(*options.schema) : 0));
  return reply;
}

// The tokens and the vectors stay until the request ends.
std::unique_ptr<Reply> MeteredService::start(const EmbeddingRequest& request) {
  const ModelDescription& model = service_().model();
  memory_.grow(token_cost(request.texts, 0, model.context) + request.texts.size() * model.hidden_size * sizeof(float));
  const Loan loan(memory_, tokenizing_cost(request.texts));
  return service_().start(request);
}

std::unique_ptr<Reply> MeteredService::start(const RerankRequest& request) {
  const size_t shared_bytes = request.query.size() + (request.instruction ? request.instruction->size() : 0);
  memory_.grow(token_cost(request.documents, shared_bytes, service_().model().context));
  const Loan loan(memory_, shared_bytes * kCostPerPromptByte + tokenizing_cost(request.documents));
  return service_().start(request);
}

void MeteredService::check(const TextRequest& request) const {
  const Loan loan(memory_, prompt_cost(request));
  service_().check(request);
}

Prompt MeteredService::build_prompt(const Conversation& conversation) const {
  if (has_documents(conversation)) return build_prompt(read_documents(conversation, *this, memory_));
  const Loan loan(memory_, prompt_cost(conversation));
  return service_().build_prompt(conversation);
}

std::string MeteredService::render_prompt(const Conversation& conversation) const {
  if (has_documents(conversation)) return render_prompt(read_documents(conversation, *this, memory_));
  const Loan loan(memory_, prompt_cost(conversation));
  return service_().render_prompt(conversation);
}

}  // namespace sluice::server
