#include "server/http/exchange.h"

namespace sluice::server {

std::string_view HttpRequest::header(std::string_view lowercase_name) const {
  for (const auto& [name, value] : headers) {
    if (name == lowercase_name) return value;
  }
  return {};
}

void Exchange::send_json(const Json& body, int status) { send(status, "application/json", json_text(body)); }

void Exchange::write_line(const Json& line) { write(json_text(line) + "\n"); }

void Exchange::begin_events() {
  add_header("Cache-Control", "no-cache");
  add_header("X-Accel-Buffering", "no");  // Or nginx would hold the events back.
  begin_stream("text/event-stream; charset=utf-8");
}

void Exchange::write_event(std::string_view name, const Json& data) {
  write(name.empty() ? fmt::format("data: {}\n\n", json_text(data))
                     : fmt::format("event: {}\ndata: {}\n\n", name, json_text(data)));
}

}  // namespace sluice::server
