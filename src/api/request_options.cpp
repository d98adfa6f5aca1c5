#include "api/request_options.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "api/custom_tools.h"
#include "api/document_parts.h"
#include "api/image_parts.h"
#include "api/unsupported_fields.h"
#include "base/encoding/ascii.h"
#include "chat/attachments.h"

namespace sluice::api {
namespace {

constexpr const char* kOnlyText = "only text can be read";
constexpr int kLowestInteger = std::numeric_limits<int>::min();

// Clients whose numbers are all floats write 42 as 42.0.
Json as_integer_if_whole(const Json& value) {
  if (!value.is_number_float()) return value;
  const double number = value.get<double>();
  if (number != std::floor(number) || number < -0x1p63 || number >= 0x1p64) return value;
  return number < 0 ? Json(static_cast<int64_t>(number)) : Json(static_cast<uint64_t>(number));
}

std::optional<uint64_t> read_seed(const Field& seed) {
  if (!seed) return std::nullopt;
  const Json value = as_integer_if_whole(seed.json());
  if (!value.is_number_integer()) seed.refuse("must be a whole number of at most 64 bits");
  if (!value.is_number_unsigned() && value.get<int64_t>() == -1) return std::nullopt;
  return value.get<uint64_t>();
}

// OpenAI's {"ID": BIAS}, or llama.cpp's [[ID, BIAS]], in which false bans the token.
std::map<int32_t, float> read_logit_bias(const Field& field) {
  constexpr float kLargestBias = 100, kBan = -1e9F;
  std::map<int32_t, float> biases;
  const auto add = [&](const std::string& id, const Field& bias) {
    int32_t token = -1;
    const char* const end = id.data() + id.size();
    if (std::from_chars(id.data(), end, token).ptr != end || token < 0)
      field.refuse(fmt::format("takes token ids, not '{:.40}'; /tokenize gives those of a text", id));
    biases[token] +=
        bias.json() == false ? kBan : static_cast<float>(bias.number(-kLargestBias, kLargestBias).value_or(0));
  };
  if (field.is_array()) {
    for (const Field& pair : field.items()) {
      const std::vector<Field> members = pair.items();
      if (members.size() != 2) pair.refuse("must be a token id and its bias");
      add(json_text(as_integer_if_whole(members[0].json())), members[1]);
    }
  } else {
    for (const auto& item : field.object().json().items()) add(item.key(), field[item.key()]);
  }
  return biases;
}

Field function_of(const Field& tool) { return tool["function"].is_object() ? tool["function"] : tool; }

ToolChoice::Mode read_tool_mode(const Field& mode) {
  if (!mode || mode.is("auto")) return ToolChoice::Mode::kAuto;
  if (mode.is("none")) return ToolChoice::Mode::kNone;
  if (mode.is("required") || mode.is("any")) return ToolChoice::Mode::kRequired;
  mode.refuse(R"(must be "auto", "none", "required" or a tool to call)");
}

std::string read_tool_name(const Field& tool) {
  return (tool["custom"].is_object() ? tool["custom"] : function_of(tool))["name"].required().string().value_or("");
}

Message read_part(const Field& part) {
  if (part.is_array()) return read_parts(part);
  if (is_image_part(part)) return {.images = {read_image_part(part)}};
  if (is_document_part(part)) return {.images = {read_document_part(part)}};
  if (const Field text = part.first_of({"text", "refusal"})) return {.content = text.loose_text()};
  const std::string type = part["type"].loose_text();
  if (type == "tool_result") return read_parts(part["content"]);
  if (type.empty()) return {.content = part.loose_text()};
  return type.ends_with("text") ? Message() : unreadable_part(type);
}

}  // namespace

SamplingChoices read_sampling(const Field& object, FieldNames taken) {
  refuse_unsupported_fields(object, taken);
  SamplingChoices sampling;
  sampling.temperature = object["temperature"].number(0, 100);
  sampling.top_p = object["top_p"].number(0, 1);
  sampling.min_p = object["min_p"].number(0, 1);
  sampling.presence_penalty = object["presence_penalty"].number(-100, 100);
  sampling.frequency_penalty = object["frequency_penalty"].number(-100, 100);
  sampling.repetition_penalty = object.first_of({"repetition_penalty", "repeat_penalty"}).number(0, 100);
  if (sampling.repetition_penalty == 0.0F) sampling.repetition_penalty = 1;  // Ollama's way to say none.
  if (const std::optional<int> top_k = object["top_k"].integer(-1)) sampling.top_k = std::max(*top_k, 0);
  sampling.seed = read_seed(object["seed"]);
  sampling.logit_bias = read_logit_bias(object["logit_bias"]);
  if (const std::optional<int> last = object["repeat_last_n"].integer(-1))
    sampling.penalty_window = *last < 0 ? std::numeric_limits<int>::max() : *last;
  return sampling;
}

std::optional<int> read_token_limit(const Field& limit) {
  const std::optional<int> tokens = limit.integer(kLowestInteger);
  return tokens && *tokens >= 0 ? tokens : std::nullopt;
}

std::optional<int> read_thinking_budget(const Field& budget) {
  if (!budget) return std::nullopt;
  return read_token_limit(budget).value_or(std::numeric_limits<int>::max());
}

std::vector<std::string> read_stop_strings(const Field& stop) {
  std::vector<std::string> strings = stop.strings();
  std::erase(strings, "");
  if (strings.size() > kMaxStopStrings) stop.refuse(fmt::format("may hold at most {} strings", kMaxStopStrings));
  for (const std::string& text : strings) {
    if (text.size() > kMaxStopStringBytes) {
      stop.refuse(fmt::format("may hold strings of at most {} bytes", kMaxStopStringBytes));
    }
  }
  return strings;
}

void read_effort(const Field& effort, ChatRequest& request) {
  Conversation& conversation = request.conversation;
  if (effort.json().is_boolean()) {
    conversation.thinking = effort.boolean();
    return;
  }
  const std::string level = lowercase(effort.string().value_or(""));
  if (level.empty()) return;
  const bool thinks = level != "none" && level != "off";
  conversation.thinking = thinks;
  conversation.reasoning_effort = thinks ? level : "";
}

void read_thinking(const Field& body, ChatRequest& request) {
  Conversation& conversation = request.conversation;
  const Field arguments = body["chat_template_kwargs"].object();
  for (const Field& effort : {body["reasoning"]["effort"], body["reasoning_effort"], arguments["reasoning_effort"]}) {
    read_effort(effort, request);
  }
  for (const Field& enable : {arguments["enable_thinking"], body["enable_thinking"]}) {
    if (enable) conversation.thinking = enable.boolean();
  }
  if (arguments) {
    conversation.template_arguments = arguments.json();
    for (const char* taken : {"enable_thinking", "reasoning_effort", "thinking_budget"}) {
      conversation.template_arguments.erase(taken);
    }
  }
  if (const std::optional<bool> preserve = body["preserve_thinking"].boolean()) {
    conversation.template_arguments["preserve_thinking"] = *preserve;
  }
  for (const Field& budget : {arguments["thinking_budget"], body["reasoning"]["max_tokens"],
                              body.first_of({"thinking_budget", "thinking_budget_tokens", "thinking_token_budget",
                                             "reasoning_budget", "reasoning_budget_tokens"})}) {
    if (budget) request.thinking_budget = read_thinking_budget(budget);
  }
}

Tool read_tool(const Field& tool) {
  const Field function = function_of(tool.object());
  return {.name = function["name"].required().string().value_or(""),
          .description = function["description"].loose_text(),
          .parameters = function.first_of({"parameters", "input_schema"}).json()};
}

std::vector<Tool> read_tools(const Field& tools) {
  std::vector<Tool> result;
  for (const Field& tool : tools.items()) {
    if (is_custom_tool(tool.object())) {
      result.push_back(read_custom_tool(tool));
    } else if (tool["function"] || tool["name"]) {
      result.push_back(read_tool(tool));
    }
  }
  return result;
}

ToolChoice read_tool_choice(const Field& body) {
  const Field field = body["tool_choice"];
  const Field type = field["type"];
  ToolChoice choice;
  if (!field.is_object()) {
    choice.mode = read_tool_mode(field);
  } else if (type.is("allowed_tools")) {
    const Field allowed = field["allowed_tools"] ? field["allowed_tools"] : field;
    choice.mode = read_tool_mode(allowed["mode"]);
    for (const Field& tool : allowed["tools"].items()) choice.names.push_back(read_tool_name(tool));
    if (choice.names.empty()) choice.mode = ToolChoice::Mode::kNone;
  } else if (!type || type.is("function") || type.is("tool") || type.is("custom")) {
    choice.mode = ToolChoice::Mode::kRequired;
    choice.names = {read_tool_name(field)};
  } else {
    choice.mode = read_tool_mode(type);
  }
  choice.parallel = body["parallel_tool_calls"].boolean().value_or(true) &&
                    !field["disable_parallel_tool_use"].boolean().value_or(false);
  return choice;
}

std::optional<Json> read_response_format(const Field& format) {
  if (!format.object()) return std::nullopt;
  const Field type = format["type"].required();
  if (type.is("text")) return std::nullopt;
  if (!type.is("json_object") && !type.is("json_schema")) {
    type.refuse(R"(must be "text", "json_object" or "json_schema")");
  }
  const Field schema = (format["json_schema"].object() ? format["json_schema"] : format)["schema"];
  if (!schema && type.is("json_object")) return Json{{"type", "object"}};
  return std::make_optional(schema.required().json());
}

Message unreadable_part(std::string_view type) {
  constexpr std::array<std::pair<std::string_view, const char*>, 7> kKinds{{{"audio", "recording"},
                                                                            {"video", "video"},
                                                                            {"media", "file"},
                                                                            {"file", "file"},
                                                                            {"document", "file"},
                                                                            {"pdf", "file"},
                                                                            {"upload", "file"}}};
  for (const auto& [word, kind] : kKinds) {
    if (type.find(word) != std::string_view::npos) return {.images = {{.problem = kOnlyText, .other_kind = kind}}};
  }
  // Agents add parts for their own providers to every message, and must not be refused for them.
  return {.content = left_out_note("An attachment", kOnlyText)};
}

Message read_parts(const Field& content, Role role) {
  Message message{.role = role};
  for (const Field& part : content.loose_items()) append_content(message, read_part(part), "\n");
  return message;
}

std::string read_content(const Field& content) { return text_with_notes(read_parts(content)); }

std::string text_with_notes(Message message) {
  for (AttachedImage& image : message.images) image.problem = kOnlyText;
  if (!message.images.empty()) note_unreadable_images(message);
  return std::move(message.content);
}

Role read_role(const Field& role) {
  const std::string name = lowercase(role.loose_text());
  if (name == "system" || name == "developer") return Role::kSystem;
  if (name == "assistant" || name == "model") return Role::kAssistant;
  return name == "tool" || name == "function" ? Role::kTool : Role::kUser;
}

}  // namespace sluice::api
