#pragma once

// The parts of a request that the APIs spell alike.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "api/field.h"
#include "api/unsupported_fields.h"
#include "service/request.h"

namespace sluice::api {

// From the members of `object`: temperature, top_p, top_k, min_p, presence_penalty, frequency_penalty,
// repetition_penalty (or repeat_penalty), repeat_last_n, logit_bias and seed. A seed of -1 is no seed. It refuses the
// fields of other servers that would change the answer, but for those that are `taken`.
SamplingChoices read_sampling(const Field& object, FieldNames taken = {});

// A negative number is no limit.
std::optional<int> read_token_limit(const Field& limit);

// The same, but "no limit" is a value, since it must outrank the server's own budget.
std::optional<int> read_thinking_budget(const Field& budget);

// One string or several. Empty ones are dropped.
std::vector<std::string> read_stop_strings(const Field& stop);

// True, false or a level. "none" and "off" turn thinking off, and any other level turns it on.
void read_effort(const Field& effort, ChatRequest& request);

// From the members of `body`, with the later ones winning: reasoning.effort, reasoning_effort,
// chat_template_kwargs and enable_thinking. Also preserve_thinking and thinking_budget.
void read_thinking(const Field& body, ChatRequest& request);

// {name, description, parameters or input_schema}, bare or inside {function: ...}.
Tool read_tool(const Field& tool);
// Skips those that have no name, such as the tools that a provider would host.
std::vector<Tool> read_tools(const Field& tools);

// From tool_choice and parallel_tool_calls in `body`, as OpenAI's two APIs or Anthropic's spell them.
ToolChoice read_tool_choice(const Field& body);

// {type: text | json_object | json_schema}, with the schema under `schema` or `json_schema.schema`.
std::optional<Json> read_response_format(const Field& format);

// For a part of this type, such as "input_audio" or "document". Like a bad image, it ends as an error or as a note.
Message unreadable_part(std::string_view type);
// The text and the images of a message's content: a string, a part or a list of parts. Line breaks join the texts.
// It never refuses.
Message read_parts(const Field& content, Role role = Role::kUser);
// The same where only text can stand, so with notes for images.
std::string read_content(const Field& content);
std::string text_with_notes(Message message);

// "developer" is the system, "function" a tool, and any unknown role the user.
Role read_role(const Field& role);

}  // namespace sluice::api
