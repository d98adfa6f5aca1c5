#include "cli/server_client.h"

#include <utility>

#include "base/encoding/ascii.h"
#include "base/encoding/harmless.h"
#include "base/io/console.h"
#include "base/os/system.h"
#include "base/sizes.h"
#include "base/stopwatch.h"
#include "hub/http_client.h"

namespace sluice::cli {
namespace {

constexpr size_t kMaxUnreadBytes = 16 * kMiB;  // Of a document, or of one event.
constexpr long kConnectSeconds = 10;
constexpr double kGetSeconds = 30;

// A proxy would take these names to mean itself.
bool names_this_machine(const std::string& host) {
  const bool is_numeric = host.find_first_not_of("0123456789.") == std::string::npos;
  return host == "localhost" || host.ends_with(".localhost") || host == "[::1]" || host == "[::]" ||
         host == "0.0.0.0" || (is_numeric && host.starts_with("127."));
}

// Collects the data lines of server-sent events from bytes that are cut anywhere.
class EventReader {
 public:
  // Removes the whole lines from `bytes`.
  void consume(std::string& bytes, FunctionRef<void(std::string_view)> on_event) {
    size_t start = 0;
    for (size_t end = 0; (end = bytes.find('\n', start)) != std::string::npos; start = end + 1) {
      std::string_view line(bytes.data() + start, end - start);
      if (line.ends_with('\r')) line.remove_suffix(1);
      if (line.starts_with("data:")) {
        if (!data_.empty()) data_ += '\n';
        data_ += line.substr(line.starts_with("data: ") ? 6 : 5);
      } else if (line.empty() && !data_.empty()) {
        on_event(std::exchange(data_, {}));
      }
    }
    bytes.erase(0, start);
  }

  size_t held_bytes() const { return data_.size(); }

 private:
  std::string data_;
};

}  // namespace

bool ServerClient::exchange(const std::string& path, const std::optional<std::string>& body,
                            FunctionRef<size_t(std::string&)> consume, FunctionRef<bool()> is_cancelled) const {
  HttpClient::Request request{.url = url_ + path, .body = body, .connect_seconds = kConnectSeconds};
  if (body) request.headers = {"Content-Type: application/json", "Accept: text/event-stream", "Expect:"};
  if (!api_key_.empty()) request.headers.push_back("Authorization: Bearer " + api_key_);
  if (is_loopback_) request.proxy = "";

  HttpHead head;
  std::string unread;
  const auto on_body = [&](std::string_view bytes) {
    unread += bytes;
    const size_t held = head.status == 200 ? consume(unread) : 0;
    if (unread.size() + held <= kMaxUnreadBytes) return;
    throw ServerError(head.status, fmt::format("the server at {} sent more than the limit of {} in one piece", url_,
                                               describe_size(kMaxUnreadBytes)));
  };
  const HttpClient::Outcome outcome =
      HttpClient().perform(request, head, on_body, [&](double) { return is_cancelled(); });

  using Kind = HttpClient::Outcome::Kind;
  if (outcome.kind == Kind::kStopped) return false;
  if (head.status > 200) throw ServerError(head.status, describe_refusal(path, head.status, unread));
  if (outcome.kind == Kind::kDone) return true;
  if (outcome.kind == Kind::kRefused) {
    throw ServerError(0, fmt::format("no server answers at {}; start one with `sluice serve MODEL`", url_));
  }
  throw ServerError(
      head.status, fmt::format("{} the server at {}: {}", head.status ? "lost" : "cannot reach", url_, outcome.reason));
}

std::string ServerClient::describe_refusal(const std::string& path, long status, const std::string& body) const {
  if (status == 401) {
    return fmt::format("the server at {} {}; give it with --api-key or SLUICE_API_KEY", url_,
                       api_key_.empty() ? "needs an API key" : "needs another API key");
  }
  // Otherwise a 404 means that the route is missing.
  const bool is_about_model = path.starts_with("/api/") || body.find("model_not_found") != std::string::npos;
  std::string message;
  try {
    message = error_message(parse_json(body, "the answer"));
  } catch (const Error&) {
    // Whatever stands before the server may answer with a page.
  }
  if (message.empty() || (status == 404 && !is_about_model)) {
    return fmt::format("{}{} answered with HTTP status {}; is that a Sluice server?", url_, path, status);
  }
  return fmt::format("the server refused: {}", message);
}

ServerClient::ServerClient(const std::string& url, const std::optional<std::string>& api_key)
    : url_(trimmed(url)), api_key_(trimmed(api_key.value_or(environment("SLUICE_API_KEY")))) {
  if (printable(api_key_) != api_key_) fail("the API key holds a control character");
  if (url_.find("://") == std::string::npos) url_.insert(0, "http://");
  while (url_.ends_with('/')) url_.pop_back();
  if (lowercase(url_).ends_with("/v1") && !lowercase(url_).ends_with("//v1")) url_.resize(url_.size() - 3);

  const std::optional<std::string> host = host_of(url_);
  if (!host || url_.find_first_of("?#") != std::string::npos) {
    fail("'{}' is not a server's address, such as http://127.0.0.1:8000", printable(url));
  }
  is_loopback_ = names_this_machine(*host);
}

Json ServerClient::get(const std::string& path) const { return ask(path, std::nullopt); }

Json ServerClient::post(const std::string& path, const Json& body) const { return ask(path, json_text(body)); }

Json ServerClient::ask(const std::string& path, const std::optional<std::string>& body) const {
  std::string text;
  const auto gather = [&text](std::string& bytes) { return text.append(std::exchange(bytes, {})).size(); };
  const Stopwatch waited;
  if (!exchange(path, body, gather, [&] { return body ? stop_was_requested() : waited.seconds() > kGetSeconds; })) {
    if (body) throw ServerError(0, "interrupted");
    throw ServerError(0, fmt::format("the server at {} gave no answer within {} s", url_, kGetSeconds));
  }
  try {
    return parse_json(text, "the answer");
  } catch (const Error&) {
    throw ServerError(200, fmt::format("{}{} did not answer with JSON; is that a Sluice server?", url_, path));
  }
}

bool ServerClient::post_stream(const std::string& path, const Json& body, FunctionRef<void(std::string_view)> on_event,
                               FunctionRef<bool()> is_cancelled) const {
  EventReader events;
  const auto read_events = [&](std::string& bytes) {
    events.consume(bytes, on_event);
    return events.held_bytes();
  };
  return exchange(path, json_text(body), read_events, is_cancelled);
}

std::string error_message(const Json& body) {
  const Json* found = &body;
  for (const char* key : {"error", "message"}) {
    if (found->contains(key)) found = &found->at(key);
  }
  return found != &body && found->is_string() ? printable(found->get<std::string>()) : "";
}

}  // namespace sluice::cli
