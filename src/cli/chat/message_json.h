#pragma once

// Messages in the shape of OpenAI's chat API, which requests and saved chats share.

#include <limits>
#include <type_traits>

#include "base/encoding/json.h"
#include "base/error.h"
#include "chat/conversation.h"

namespace sluice::cli {

// Images and documents are listed apart, by their keys.
Json message_json(const Message& message);
// For a server: they are parts of the content, with their data.
Json request_message_json(const Message& message);
// Throws Error or Json::exception for anything else.
Message message_from(const Json& json);

// On one line and in valid UTF-8, with the newline.
std::string json_line(const Json& json);

// `fallback` if the field is missing or null.
template <class Value>
Value field(const Json& object, const char* key, const Value& fallback) {
  if (!object.contains(key) || object[key].is_null()) return fallback;
  if constexpr (std::is_integral_v<Value>) {
    // Converting a float that does not fit is undefined.
    using Limits = std::numeric_limits<Value>;
    const double number = object[key].is_number_float() ? object[key].get<double>() : 0;
    if (number < static_cast<double>(Limits::min()) || number >= static_cast<double>(Limits::max()))
      fail("'{}' is out of range", key);
  }
  return object[key].get<Value>();
}

inline std::string text_field(const Json& object, const char* key) { return field<std::string>(object, key, ""); }

}  // namespace sluice::cli
