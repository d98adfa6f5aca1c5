// OpenAI's Responses API.

#include <map>

#include "api/responses/compaction.h"
#include "api/responses/input_items.h"
#include "api/responses/request.h"
#include "api/stamps.h"
#include "base/encoding/ascii.h"
#include "base/encoding/percent.h"
#include "chat/attachments.h"
#include "server/routes/response_writer.h"
#include "server/routes/routes.h"
#include "server/state/state.h"

namespace sluice::server {
namespace {

[[noreturn]] void refuse_unknown(int status, const char* code, std::string_view id, const char* field = "") {
  throw HttpError(status, code,
                  fmt::format("the response '{:.80}' was not found; the server keeps the last {}, up to {} MiB, "
                              "until it stops",
                              id, ResponseStore::kMaxResponses, ResponseStore::kMaxBytes / kMiB),
                  field);
}

size_t count_values(const Json& value) {
  size_t count = 1;
  if (!value.is_structured()) return count;
  for (const Json& member : value) count += count_values(member);
  return count;
}

size_t count_text_bytes(const Json& value) {
  if (value.is_string()) return value.get_ref<const std::string&>().size();
  size_t bytes = 0;
  if (!value.is_structured()) return bytes;
  for (const auto& member : value.items()) bytes += member.key().size() + count_text_bytes(member.value());
  return bytes;
}

// The memory for a copy of a value, and for that copy's text.
size_t copy_cost(const Json& value) { return kCostPerJsonValue * count_values(value) + 2 * count_text_bytes(value); }

Json stored_output(const Call& call, const ResponseStore::Entry& entry) {
  call.memory.grow(entry.response_cost);
  return std::move(Json::parse(entry.response)["output"]);
}

// The stored output items that a request names, each response parsed once.
class References {
 public:
  explicit References(const Call& call) : call_(call) {}

  // A note for an item that is no longer kept. Null if it was named before: a short request must not grow without
  // bound.
  Json take(const std::string& item_id) {
    const std::string response_id = response_id_of(item_id);
    if (!outputs_.contains(response_id)) {
      const auto entry = call_.server.responses.find(response_id);
      if (!entry) return {{"role", "assistant"}, {"content", left_out_note("An answer", "it is no longer kept")}};
      outputs_[response_id] = stored_output(call_, *entry);
    }
    for (Json& item : outputs_[response_id]) {
      if (Field(item)["id"].is(item_id)) return std::exchange(item, {});
    }
    return {};
  }

 private:
  const Call& call_;
  std::map<std::string, Json> outputs_;
};

bool is_reference(const Field& item) {
  return item["type"].is("item_reference") || (item["id"] && !item.first_of({"type", "role", "content"}));
}

// The items of the previous response and all before it, and then the request's own.
Json gather_items(const Call& call, ImageFiles& images) {
  // The input's text is counted once its payloads are gone. Until then it fits where the parser's buffers were.
  call.memory.grow(copy_cost(call.body.json()) - 2 * count_text_bytes(call.body["input"].json()));
  Json items = Json::array();
  if (const std::optional<std::string> id = call.body["previous_response_id"].string()) {
    const auto previous = call.server.responses.find(*id);
    if (!previous) refuse_unknown(400, "previous_response_not_found", *id, "previous_response_id");
    call.memory.grow(previous->input_cost);
    items = Json::parse(previous->input);
    for (Json& item : stored_output(call, *previous)) items.push_back(std::move(item));
  } else if (!call.body["instructions"]) {
    call.body["input"].required();
  }
  References references(call);
  for (const Field& item : call.body["input"].loose_items()) {
    Json resolved = is_reference(item) ? references.take(item["id"].loose_text()) : without_payloads(item, images);
    if (!is_reference(item)) call.memory.grow(2 * count_text_bytes(resolved));
    if (!resolved.is_null()) items.push_back(std::move(resolved));
  }
  return items;
}

ResponsesRequest read_request(const Call& call, const Json& items, const ImageFiles& images) {
  ResponsesRequest request = read_responses_request(call.body, Field(items));
  call.server.images.restore(request.chat.conversation.messages, images, call.server.options.max_request_bytes,
                             call.memory);
  return request;
}

// To ignore these would answer without the text that they stand for, or keep a client waiting that means to poll.
void refuse_hosted_state(const Field& body) {
  if (body["conversation"]) body["conversation"].refuse("is not supported; use previous_response_id");
  if (body["prompt"]) body["prompt"].refuse("is not supported; send its text as instructions");
  if (body["background"].boolean() == true) body["background"].refuse("is not supported; use stream");
}

void create_response(const Call& call) {
  refuse_hosted_state(call.body);
  const bool streams = call.body["stream"].boolean().value_or(false);
  const bool stores = call.body["store"].boolean().value_or(true);
  ImageFiles images;
  const Json items = gather_items(call, images);
  const ResponsesRequest request = read_request(call, items, images);
  ResponseWriter writer(call, request.tools);
  try {
    const std::unique_ptr<Reply> reply = call.service.start(request.chat);
    if (streams) writer.begin_stream();
    const auto add = [&writer](const ReplyEvent& event) { writer.add(event); };
    Finished finished =
        streams ? stream_reply(call, *reply, add, [&writer] { writer.keep_alive(); }) : await_reply(call, *reply);
    if (request.only_prewarms) finished.ending = Ending::kEndOfTurn;
    if (!streams) writer.add_whole(finished);
    // Before it is sent, since the client may follow it up at once.
    if (stores) call.server.images.keep(images, call.service.model().can_see);
    Json& response = writer.finish(finished);
    response["store"] = stores && call.server.responses.add({response["id"].get<std::string>(), json_text(response),
                                                             json_text(items), copy_cost(response), copy_cost(items)});
  } catch (const std::exception& failure) {
    const HttpError error = as_http_error(failure);
    // Codex compacts its history only if it hears of the overflow inside a stream.
    if (streams && !call.http.is_streaming() && error.code() == "context_length_exceeded") writer.begin_stream();
    if (!call.http.is_streaming()) throw;
    writer.fail(error);
  }
  writer.send();
}

void count_input_tokens(const Call& call) {
  refuse_hosted_state(call.body);
  ImageFiles images;
  const Json items = gather_items(call, images);
  const Prompt prompt = call.service.build_prompt(read_request(call, items, images).chat.conversation);
  call.http.send_json({{"object", "response.input_tokens"}, {"input_tokens", prompt.tokens.size()}});
}

void compact(const Call& call) {
  refuse_hosted_state(call.body);
  ImageFiles images;
  const Json items = gather_items(call, images);
  ChatRequest request = read_request(call, items, images).chat;
  ask_for_summary(request, call.service.model());
  const Finished summary = await_reply(call, *call.service.start(request));
  call.memory.grow(kCostPerPromptByte * count_text_bytes(items));  // The messages that may be kept are tokenized.
  call.http.send_json({{"id", new_id("resp_")},
                       {"object", "response.compaction"},
                       {"created_at", unix_seconds()},
                       {"output", compacted_items(Field(items), summary, call.service)},
                       {"usage", response_usage(summary.usage)}});
}

// The query's values of these names, with numbers and booleans as JSON has them.
Json query_json(const Call& call, std::initializer_list<const char*> names) {
  Json query = Json::object();
  for (const char* name : names) {
    const std::string text = query_value(call.http.request().query, name);
    if (text.empty()) continue;
    const bool is_number = text.find_first_not_of("-0123456789") == std::string::npos && Json::accept(text);
    const std::string word = lowercase(text);
    query[name] = is_number || word == "true" || word == "false" ? Json::parse(word) : Json(text);
  }
  return query;
}

void get_response(const Call& call) {
  const std::string_view id = call.path_rest.substr(0, call.path_rest.find('/'));
  const std::string_view part = call.path_rest.substr(id.size());
  if (!part.empty() && part != "/input_items")
    throw HttpError(404, "not_found", fmt::format("there is no {:.200} on this server", call.http.request().path));
  const auto entry = call.server.responses.find(id);
  if (!entry) refuse_unknown(404, "response_not_found", id);
  const Json values = query_json(call, {"after", "limit", "order", "starting_after", "stream"});
  const Field query(values);
  if (!part.empty()) {
    call.memory.grow(2 * entry->input_cost);
    const Json items = Json::parse(entry->input);
    return call.http.send_json(input_items_page(Field(items), id, query));
  }
  if (!query["stream"].boolean().value_or(false)) return call.http.send(200, "application/json", entry->response);
  call.memory.grow(3 * entry->response_cost);
  ResponseWriter::replay(call.http, Json::parse(entry->response), query["starting_after"].integer(-1).value_or(-1));
}

void delete_response(const Call& call) {
  if (!call.server.responses.remove(call.path_rest)) refuse_unknown(404, "response_not_found", call.path_rest);
  call.http.send_json({{"id", call.path_rest}, {"object", "response.deleted"}, {"deleted", true}});
}

}  // namespace

std::vector<Route> responses_routes() {
  return {{"POST", "/v1/responses", create_response, write_openai_error},
          {"POST", "/v1/responses/input_tokens", count_input_tokens, write_openai_error},
          {"POST", "/v1/responses/compact", compact, write_openai_error},
          {"GET", "/v1/responses/*", get_response, write_openai_error},
          {"DELETE", "/v1/responses/*", delete_response, write_openai_error}};
}

}  // namespace sluice::server
