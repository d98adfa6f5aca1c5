#pragma once

#include <string_view>

#include "api/field.h"
#include "api/image_parts.h"
#include "api/responses/tools.h"
#include "service/request.h"

namespace sluice::api {

// Thoughts and summaries come back as `encrypted_content`. Ours is this mark and then the plain text.
constexpr std::string_view kThoughtsMark = "sluice-1:";

struct ResponsesRequest {
  ChatRequest chat;
  ResponsesTools tools;
  bool only_prewarms = false;  // The prompt is processed, and no answer is wanted.
};

// Whether an item is a part of a user's message, without the message around it.
bool is_bare_part(const Field& item);

// A copy that reads the same, without the data of recordings. That of images and documents moves to `images`.
Json without_payloads(const Field& item, ImageFiles& images);

// `items` is the whole conversation, in place of the body's `input`. Settings may be refused; items never are.
ResponsesRequest read_responses_request(const Field& body, const Field& items);

}  // namespace sluice::api
