#pragma once

// HTTP as the adapters see it.

#include <cstddef>
#include <exception>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "api/http_error.h"
#include "base/encoding/json.h"
#include "base/error.h"
#include "base/function_ref.h"

namespace sluice::server {

// The server speaks of fields, errors and requests as the APIs do.
using namespace api;

// Unwinds a handler whose client has left or stopped reading. Handlers let it pass, so it is no std::exception.
struct ClientGone {};

struct HttpRequest {
  std::string method;
  std::string path;                                          // Percent-decoded, without the query.
  std::vector<std::pair<std::string, std::string>> headers;  // Names are in lower case.
  std::string query;                                         // As it was sent, without the question mark.

  // Empty if it is absent.
  std::string_view header(std::string_view lowercase_name) const;
};

// One request and its response: either one send(), or begin_stream() and write()s. A stream ends when its handler
// returns. Whatever touches the connection may throw ClientGone.
class Exchange {
 public:
  virtual ~Exchange() = default;

  virtual const HttpRequest& request() const = 0;
  // `on_growth` hears of each further number of bytes, and may throw.
  virtual std::string read_body(FunctionRef<void(size_t)> on_growth) = 0;

  // For the response, also if that turns out to be an error.
  virtual void add_header(std::string_view name, std::string_view value) = 0;
  virtual void send(int status, std::string_view content_type, std::string_view body) = 0;
  // Keeps a client waiting for send_json(), by sending status 200 and a space that JSON readers skip.
  virtual void pad() = 0;

  virtual void begin_stream(std::string_view content_type) = 0;
  virtual void write(std::string_view bytes) = 0;
  virtual bool is_streaming() const = 0;
  // 0 until the response has begun.
  virtual int status() const = 0;
  // Makes this the connection's last request. Before the response begins.
  virtual void end_connection_after() = 0;

  // Since bytes last went out, or the body came in.
  virtual double silent_seconds() const = 0;
  // Never waits.
  virtual bool client_is_gone() = 0;

  void send_json(const Json& body, int status = 200);

  // A stream of one JSON value a line.
  void begin_lines() { begin_stream("application/x-ndjson"); }
  void write_line(const Json& line);

  // Server-sent events. An empty `name` leaves the event: line out.
  void begin_events();
  void write_event(std::string_view name, const Json& data);
};

}  // namespace sluice::server
