#pragma once

#include "api/field.h"
#include "service/request.h"

namespace sluice::api {

// The body of /v1/chat/completions, for one answer.
ChatRequest read_chat_request(const Field& body);

// The body of /v1/completions.
struct CompletionRequests {
  TextRequest shared;  // All but the prompt.
  std::vector<TextRequest::Prompt> prompts;
};
CompletionRequests read_completion_requests(const Field& body);
// The same where there may be only one prompt.
TextRequest read_completion_request(const Field& body);

// `n`: how many answers each of `prompts` gets.
int read_choice_count(const Field& body, size_t prompts = 1);

}  // namespace sluice::api
