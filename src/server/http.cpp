#include "server/http.h"

#include "service/request.h"

namespace sluice::server {

HttpError as_http_error(const std::exception& error) {
  if (const auto* known = dynamic_cast<const HttpError*>(&error)) return *known;
  if (const auto* refusal = dynamic_cast<const Refusal*>(&error)) {
    switch (refusal->kind()) {
      case Refusal::Kind::kInvalid: return {400, "invalid_request", error.what()};
      case Refusal::Kind::kTooLong: return {400, "context_length_exceeded", error.what()};
      case Refusal::Kind::kBusy: return {429, "server_busy", error.what()};
      case Refusal::Kind::kClosing: return {503, "server_closing", error.what()};
    }
  }
  return {500, "internal_error", error.what()};
}

std::string_view HttpRequest::header(std::string_view lowercase_name) const {
  for (const auto& [name, value] : headers) {
    if (name == lowercase_name) return value;
  }
  return {};
}

void Exchange::send_json(const Json& body, int status) { send(status, "application/json", json_text(body)); }

void Exchange::begin_events() {
  add_header("Cache-Control", "no-cache");
  add_header("X-Accel-Buffering", "no");  // Or nginx would hold the events back.
  begin_stream("text/event-stream; charset=utf-8");
}

void Exchange::write_event(std::string_view name, const Json& data) {
  write(name.empty() ? fmt::format("data: {}\n\n", json_text(data))
                     : fmt::format("event: {}\ndata: {}\n\n", name, json_text(data)));
}

std::string json_text(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

}  // namespace sluice::server
