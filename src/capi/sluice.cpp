// The C header's functions: they check pointers, and turn exceptions into statuses.

#include <array>
#include <cstdlib>
#include <cstring>

#include "api/http_error.h"
#include "api/openai/request.h"
#include "api/retrieval.h"
#include "capi/event_reader.h"

struct sluice_model {
  std::shared_ptr<sluice::capi::LoadedModel> loaded;
};

struct sluice_reply : sluice::capi::EventReader {
  using EventReader::EventReader;
};

namespace {

using namespace sluice;

// Of a fixed size, so that a lack of memory can be reported too.
thread_local char last_error[2048];

sluice_status failed(sluice_status status, const char* message) noexcept {
  size_t size = strnlen(message, sizeof last_error - 1);
  while (size > 0 && (message[size] & 0xC0) == 0x80) --size;
  std::memcpy(last_error, message, size);
  last_error[size] = '\0';
  return status;
}

sluice_status status_of(Refusal::Kind kind) {
  switch (kind) {
    case Refusal::Kind::kTooLong: return SLUICE_TOO_LONG;
    case Refusal::Kind::kBusy: return SLUICE_BUSY;
    case Refusal::Kind::kClosing: return SLUICE_CANCELLED;
    default: return SLUICE_INVALID;
  }
}

template <class Work>
sluice_status guarded(const Work& work) noexcept {
  try {
    work();
    return SLUICE_OK;
  } catch (const Refusal& refusal) {
    return failed(status_of(refusal.kind()), refusal.what());
  } catch (const api::HttpError& wrong_field) {
    return failed(SLUICE_INVALID, wrong_field.what());
  } catch (const std::bad_alloc&) {
    return failed(SLUICE_FAILED, "the system is out of memory");
  } catch (const std::exception& error) {
    return failed(SLUICE_FAILED, error.what());
  } catch (...) {
    return failed(SLUICE_FAILED, "an unknown error occurred");
  }
}

[[noreturn]] void refuse(const std::string& message) { throw Refusal(Refusal::Kind::kInvalid, message); }

template <class Type>
Type* required(Type* pointer, const char* name) {
  if (!pointer) refuse(fmt::format("{} is NULL", name));
  return pointer;
}

// Cleared first, so that the caller may free it after a failure too.
template <class Type>
Type& output(Type* pointer, const char* name) {
  return *required(pointer, name) = Type();
}

template <class Type>
std::span<const Type> input(const Type* items, size_t count, const char* name) {
  return {count == 0 ? items : required(items, name), count};
}

Service& service_of(const sluice_model* model) { return required(model, "model")->loaded->service(); }

Json read_options(const char* text) {
  Json options = Json::object();
  try {
    if (text && *text) options = parse_json(text, "options");
  } catch (const Error& error) {
    refuse(error.what());
  }
  if (!options.is_object()) refuse("options must be a JSON object");
  return options;
}

// With a zero after the last item.
template <class Type>
Type* copy_for_caller(std::span<const Type> items) {
  auto* copy = static_cast<Type*>(std::calloc(items.size() + 1, sizeof(Type)));
  if (!copy) throw std::bad_alloc();
  std::ranges::copy(items, copy);
  return copy;
}

// These change nothing, and callers have them from the server's clients.
constexpr std::array<std::string_view, 9> kIdleFields = {"model",
                                                         "user",
                                                         "metadata",
                                                         "store",
                                                         "stream",
                                                         "stream_options",
                                                         "return_progress",
                                                         "prompt_cache_key",
                                                         "safety_identifier"};

// After the request has been read, which has collected the `known` fields.
void check_for_unknown_fields(const api::Field& body, const api::Field::Keys& known) {
  if (body["refuse_unknown_fields"].boolean() != true) return;
  for (const auto& item : body.json().items()) {
    if (!known.contains(item.key())) body[item.key()].refuse("is not a field of this request");
  }
}

void put_texts(Json& body, const char* key, const char* const* texts, size_t count) {
  if (count > 0) body[key] = Json::array();
  for (const char* text : input(texts, count, key)) body[key].push_back(required(text, "a text"));
}

template <class Request>
sluice_reply* start(const sluice_model* model, const Json& options, Request (*read)(const api::Field&)) {
  api::Field::Keys known(kIdleFields.begin(), kIdleFields.end());
  const api::Field body(options, &known);
  const Request request = read(body);
  if (body["echo"].boolean() == true) body["echo"].refuse("works only in the server");
  if (!body["session_id"].loose_text().empty()) body["session_id"].refuse("works only in the server; send the history");
  if (api::read_choice_count(body) > 1) body["n"].refuse("must be 1 in the library; start a reply for each answer");
  check_for_unknown_fields(body, known);
  api::ToolNames custom_tools = api::custom_tool_names(body["tools"]);
  std::unique_ptr<Reply> reply = service_of(model).start(request);
  return new sluice_reply(model->loaded, std::move(reply), capi::describe_answer(std::move(custom_tools)));
}

}  // namespace

const char* sluice_version() { return SLUICE_VERSION; }

const char* sluice_last_error() { return last_error; }

sluice_status sluice_load(const char* name, uint64_t memory_bytes, const char* options, sluice_model** model) {
  return guarded([&] {
    sluice_model*& result = output(model, "model");
    auto loaded = std::make_shared<capi::LoadedModel>(required(name, "name"), memory_bytes, read_options(options));
    result = new sluice_model{std::move(loaded)};
  });
}

void sluice_model_free(sluice_model* model) {
  if (model) guarded([&] { service_of(model).close(); });
  delete model;
}

sluice_status sluice_chat(sluice_model* model, const sluice_message* messages, size_t count, const char* options,
                          sluice_reply** reply) {
  return guarded([&] {
    sluice_reply*& result = output(reply, "reply");
    Json body = read_options(options);
    api::Field(body)["messages"].array();
    for (const sluice_message& message : input(messages, count, "messages")) {
      body["messages"].push_back(
          {{"role", required(message.role, "a role")}, {"content", required(message.content, "a content")}});
    }
    result = start(model, body, api::read_chat_request);
  });
}

sluice_status sluice_generate(sluice_model* model, const char* prompt, const char* options, sluice_reply** reply) {
  return guarded([&] {
    sluice_reply*& result = output(reply, "reply");
    Json body = read_options(options);
    if (prompt) body["prompt"] = prompt;
    result = start(model, body, api::read_completion_request);
  });
}

sluice_status sluice_embed(sluice_model* model, const char* const* texts, size_t count, const char* options,
                           sluice_reply** reply) {
  return guarded([&] {
    sluice_reply*& result = output(reply, "reply");
    Service& service = service_of(model);
    Json fields = read_options(options);
    put_texts(fields, "input", texts, count);
    api::Field::Keys known{"model", "user"};
    const api::Field body(fields, &known);
    const EmbeddingRequest request = api::read_embedding_request(body, false);
    auto describe = [&service, encoding = api::read_vector_encoding(body)](const Finished& finished) {
      return api::openai_embeddings_text(service.model().name, finished, encoding);
    };
    check_for_unknown_fields(body, known);
    result = new sluice_reply(model->loaded, service.start(request), describe);
  });
}

sluice_status sluice_rerank(sluice_model* model, const char* query, const char* const* documents, size_t count,
                            const char* options, sluice_reply** reply) {
  return guarded([&] {
    sluice_reply*& result = output(reply, "reply");
    Service& service = service_of(model);
    Json fields = read_options(options);
    if (query) fields["query"] = query;
    put_texts(fields, "documents", documents, count);
    api::Field::Keys known{"model", "user"};
    const api::Field body(fields, &known);
    const RerankRequest request = api::read_rerank_request(body);
    auto describe = [&service, texts = request.documents,
                     shape = api::read_ranking_shape(body)](const Finished& finished) {
      return json_text(api::ranking_json(service.model().name, finished, texts, shape));
    };
    check_for_unknown_fields(body, known);
    result = new sluice_reply(model->loaded, service.start(request), std::move(describe));
  });
}

sluice_status sluice_values(sluice_reply* reply, const float** values, size_t* rows, size_t* columns) {
  return guarded([&] {
    output(values, "values");
    output(rows, "rows");
    output(columns, "columns");
    const capi::EventReader::Values& found = required(reply, "reply")->values();
    *values = found.all.data();
    *rows = found.rows;
    *columns = found.rows == 0 ? 0 : found.all.size() / found.rows;
  });
}

sluice_status sluice_next(sluice_reply* reply, int timeout_ms, sluice_event* event) {
  return guarded([&] {
    *required(event, "event") = {SLUICE_EVENT_NONE, "", 0};
    *event = required(reply, "reply")->next(timeout_ms);
  });
}

void sluice_cancel(sluice_reply* reply) {
  if (reply) guarded([&] { reply->cancel(); });
}

void sluice_reply_free(sluice_reply* reply) { delete reply; }

sluice_status sluice_tokenize(const sluice_model* model, const char* text, size_t size, int parse_special,
                              int32_t** ids, size_t* count) {
  return guarded([&] {
    output(ids, "ids");
    output(count, "count");
    const Tokenizer& tokenizer = service_of(model).tokenizer();
    const std::string_view view(input(text, size, "text").data(), size);
    std::vector<int32_t> tokens;
    try {
      tokens = parse_special ? tokenizer.encode(view) : tokenizer.encode_plain(view);
    } catch (const Error& error) {
      refuse(error.what());
    }
    *ids = copy_for_caller<int32_t>(tokens);
    *count = tokens.size();
  });
}

sluice_status sluice_detokenize(const sluice_model* model, const int32_t* ids, size_t count, char** text,
                                size_t* size) {
  return guarded([&] {
    output(text, "text");
    output(size, "size");
    const Tokenizer& tokenizer = service_of(model).tokenizer();
    std::string bytes;
    for (const int32_t id : input(ids, count, "ids")) {
      if (id < 0 || id >= tokenizer.size()) {
        refuse(fmt::format("the token id {} is outside the tokenizer's vocabulary of {}", id, tokenizer.size()));
      }
      bytes += tokenizer.piece(id);
    }
    *text = copy_for_caller<char>(bytes);
    *size = bytes.size();
  });
}

sluice_status sluice_statistics(const sluice_model* model, char** json) {
  return guarded([&] {
    char*& result = output(json, "json");
    result = copy_for_caller<char>(json_text(required(model, "model")->loaded->statistics()));
  });
}

void sluice_free(void* memory) { std::free(memory); }
