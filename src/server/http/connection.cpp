#include "server/http/connection.h"

#include <algorithm>
#include <array>
#include <boost/beast/http/basic_parser.hpp>
#include <boost/beast/http/status.hpp>
#include <boost/version.hpp>

#include "base/encoding/ascii.h"
#include "base/encoding/harmless.h"
#include "base/encoding/percent.h"
#include "base/stopwatch.h"

namespace sluice::server {
namespace {

namespace http = boost::beast::http;
using ErrorCode = boost::beast::error_code;
using BeastText = boost::beast::string_view;

constexpr size_t kReadBytes = 16 * kKiB;
constexpr size_t kMaxHeaders = 256;
constexpr double kSlowestBytesPerSecond = 64 * kKiB;

Deadline after(Deadline start, double seconds) {
  return start + std::chrono::duration_cast<Deadline::duration>(std::chrono::duration<double>(seconds));
}

class RequestParser final : public http::basic_parser<true> {
 public:
  RequestParser() {
    header_limit(kMaxHeadBytes);
    body_limit(UINT64_MAX);  // Checked later, so that the guards come first.
  }

  HttpRequest request;
  bool is_http_1_0 = false;
  std::string body;

 private:
  void on_request_impl(http::verb, BeastText method, BeastText target, int version, ErrorCode&) override {
    request.method = std::string(method);
    const std::string_view whole(target.data(), target.size());
    const size_t mark = whole.find('?');
    request.path = percent_decoded(whole.substr(0, mark));
    if (mark != std::string_view::npos) request.query = whole.substr(mark + 1);
    is_http_1_0 = version < 11;
  }
  void on_field_impl(http::field, BeastText name, BeastText value, ErrorCode& error) override {
    if (request.headers.size() == kMaxHeaders) {
      error = http::error::header_limit;
    } else if (!is_header_done()) {  // Trailers come too late for the guards.
      request.headers.emplace_back(lowercase(std::string(name)), std::string(value));
    }
  }
#if BOOST_VERSION >= 109000
  void on_trailer_field_impl(http::field, BeastText, BeastText, ErrorCode&) override {}
#endif
  size_t on_body_impl(BeastText bytes, ErrorCode&) override {
    body.append(bytes.data(), bytes.size());
    return bytes.size();
  }
  size_t on_chunk_body_impl(uint64_t, BeastText bytes, ErrorCode& error) override { return on_body_impl(bytes, error); }
  void on_response_impl(int, BeastText, int, ErrorCode&) override {}
  void on_header_impl(ErrorCode&) override {}
  void on_body_init_impl(const boost::optional<uint64_t>&, ErrorCode&) override {}
  void on_chunk_header_impl(uint64_t, BeastText, ErrorCode&) override {}
  void on_finish_impl(ErrorCode&) override {}
};

class SocketExchange final : public Exchange {
 public:
  // `unparsed` carries bytes over to the connection's next request.
  SocketExchange(Socket& socket, std::string& unparsed, const ServerOptions& options)
      : socket_(socket), unparsed_(unparsed), options_(options) {}

  void read_head() {
    if (unparsed_.empty() && !receive(deadline(Deadline::clock::now(), 0))) throw ClientGone();
    const Deadline start = Deadline::clock::now();
    while (!parser_.is_header_done()) parse_more(deadline(start, 0));
  }

  // Returns whether the connection can take another request.
  bool finish() {
    if (state_ == State::kStreaming) end_stream();
    return state_ == State::kDone && keeps_alive_;
  }

  const HttpRequest& request() const override { return parser_.request; }

  std::string read_body(FunctionRef<void(size_t)> on_growth) override {
    const uint64_t announced = parser_.content_length().value_or(0);
    check_body_size(announced);
    parser_.body.reserve(announced);
    if (!parser_.is_done() && lowercase(std::string(request().header("expect"))) == "100-continue") {
      transmit("HTTP/1.1 100 Continue\r\n\r\n");
    }
    const Deadline start = Deadline::clock::now();
    while (!parser_.is_done()) {
      const size_t before = parser_.body.size();
      // Bytes sent early earn no more than one time-out of silence.
      parse_more(std::min(deadline(start, before), deadline(Deadline::clock::now(), 0)));
      check_body_size(parser_.body.size());
      on_growth(parser_.body.size() - before);
    }
    silence_ = {};
    return std::move(parser_.body);
  }

  void add_header(std::string_view name, std::string_view value) override {
    headers_ += fmt::format("{}: {}\r\n", name, printable(std::string(value)));
  }

  void send(int status, std::string_view content_type, std::string_view body) override {
    if (state_ == State::kPadding) {
      write(body);
      // The status has gone out as 200, so only an unfinished response can tell of a failure.
      if (status >= 400) throw ClientGone();
      return end_stream();
    }
    if (state_ != State::kFresh) throw ClientGone();
    if (status != 204) add_header("Content-Length", std::to_string(body.size()));
    send_head(status, content_type);
    state_ = State::kDone;
    if (wants_body()) transmit(body);
  }

  void pad() override {
    if (state_ == State::kFresh) {
      begin_stream("application/json");
      state_ = State::kPadding;
    }
    write(" ");
  }

  void begin_stream(std::string_view content_type) override {
    if (!parser_.is_http_1_0) add_header("Transfer-Encoding", "chunked");
    send_head(200, content_type);
    state_ = State::kStreaming;
  }

  void write(std::string_view bytes) override {
    if (bytes.empty() || !wants_body()) return;
    if (parser_.is_http_1_0) return transmit(bytes);
    transmit(fmt::format("{:x}\r\n{}\r\n", bytes.size(), bytes));
  }

  bool is_streaming() const override { return state_ == State::kStreaming; }
  int status() const override { return status_; }
  void end_connection_after() override { is_last_ = true; }
  double silent_seconds() const override { return silence_.seconds(); }
  bool client_is_gone() override { return socket_.peer_has_closed(); }

 private:
  enum class State : uint8_t { kFresh, kStreaming, kPadding, kDone };

  bool wants_body() const { return request().method != "HEAD"; }

  Deadline deadline(Deadline start, size_t bytes_moved) const {
    return after(start, options_.client_timeout_seconds + static_cast<double>(bytes_moved) / kSlowestBytesPerSecond);
  }

  void check_body_size(uint64_t bytes) const {
    if (bytes <= options_.max_request_bytes) return;
    throw HttpError(413, "request_too_large",
                    fmt::format("the request is larger than the limit of {}; shorten it, or raise --max-request-size",
                                describe_size(options_.max_request_bytes)));
  }

  // False if the deadline came first.
  bool receive(Deadline until) {
    std::array<char, kReadBytes> buffer;
    const std::optional<size_t> bytes = socket_.read(buffer, until);
    if (!bytes) return false;
    if (*bytes == 0) throw ClientGone();
    unparsed_.append(buffer.data(), *bytes);
    return true;
  }

  void parse_more(Deadline until) {
    ErrorCode error = http::error::need_more;
    if (!unparsed_.empty()) {
      const size_t used = parser_.put(boost::asio::buffer(unparsed_), error);
      unparsed_.erase(0, used);
      if (!error) return;
    }
    // The parser sets no limit of its own on a chunk's header.
    if (error == http::error::header_limit || (error == http::error::need_more && unparsed_.size() > kMaxHeadBytes)) {
      throw HttpError(431, "headers_too_large",
                      fmt::format("the request's headers pass the limit of {} lines or {}", kMaxHeaders,
                                  describe_size(kMaxHeadBytes)));
    }
    if (error != http::error::need_more) {
      throw HttpError(400, "invalid_http", "the request is not valid HTTP/1.1: " + error.message());
    }
    if (!receive(until)) {
      throw HttpError(408, "request_timeout",
                      fmt::format("the request came too slowly; the limit is {} s, which --client-timeout raises",
                                  options_.client_timeout_seconds));
    }
  }

  void send_head(int status, std::string_view content_type) {
    status_ = status;
    keeps_alive_ = !is_last_ && parser_.is_done() && parser_.keep_alive() && !parser_.is_http_1_0;
    if (!keeps_alive_) add_header("Connection", "close");
    if (!content_type.empty()) add_header("Content-Type", content_type);
    add_header("X-Content-Type-Options", "nosniff");
    const std::string reason(http::obsolete_reason(static_cast<http::status>(status)));
    transmit(fmt::format("HTTP/1.1 {} {}\r\n{}\r\n", status, reason, headers_));
  }

  void end_stream() {
    state_ = State::kDone;
    if (!parser_.is_http_1_0 && wants_body()) transmit("0\r\n\r\n");
  }

  void transmit(std::string_view bytes) {
    const Deadline start = Deadline::clock::now();
    for (size_t sent = 0; sent < bytes.size();) {
      const size_t more = socket_.write(bytes.substr(sent), deadline(start, sent)).value_or(0);
      if (more == 0) throw ClientGone();
      sent += more;
    }
    silence_ = {};
  }

  Socket& socket_;
  std::string& unparsed_;
  const ServerOptions& options_;
  RequestParser parser_;
  std::string headers_;
  State state_ = State::kFresh;
  int status_ = 0;
  bool is_last_ = false;
  bool keeps_alive_ = false;
  Stopwatch silence_;
};

// Closing with bytes unread resets the connection, and the client would lose the answer that says why.
void linger(Socket& socket, double seconds) {
  socket.end_writing();
  const Deadline until = after(Deadline::clock::now(), seconds);
  std::array<char, kReadBytes> ignored;
  while (socket.read(ignored, until).value_or(0) > 0) {
  }
}

bool serve_request(SocketExchange& exchange, const ConnectionHooks& hooks) {
  try {
    exchange.read_head();
  } catch (const HttpError& error) {
    hooks.refuse(exchange, error);
    return false;
  }
  hooks.set_busy(true);
  hooks.answer(exchange);
  const bool goes_on = exchange.finish();
  hooks.set_busy(false);
  return goes_on;
}

}  // namespace

void run_connection(Socket& socket, const ServerOptions& options, const ConnectionHooks& hooks) {
  try {
    std::string unparsed;
    for (bool goes_on = true; goes_on;) {
      SocketExchange exchange(socket, unparsed, options);
      goes_on = serve_request(exchange, hooks);
    }
    linger(socket, options.client_timeout_seconds);
  } catch (const ClientGone&) {
    // There is nobody left to tell.
  }
}

}  // namespace sluice::server
