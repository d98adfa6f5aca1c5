#include "hub/http_client.h"

#include <curl/curl.h>

#include <array>
#include <exception>

#include "base/encoding/ascii.h"
#include "base/encoding/harmless.h"
#include "base/error.h"
#include "base/os/system.h"
#include "base/sizes.h"
#include "base/stopwatch.h"
#include "hub/certificates.h"

namespace sluice {
namespace {

constexpr int kPollMilliseconds = 50;

template <auto release>
struct Releaser {
  void operator()(auto* handle) const { release(handle); }
};
template <class Handle, auto release>
using Owned = std::unique_ptr<Handle, Releaser<release>>;

// What libcurl's callbacks write to. Nothing may be thrown through them.
struct Receiver {
  HttpHead& head;
  FunctionRef<void(std::string_view)> on_body;
  Stopwatch silence;
  std::exception_ptr error;

  static size_t take_header(char* data, size_t, size_t bytes, Receiver* self) {
    const std::string line = printable(trimmed({data, bytes}));
    self->silence = {};
    if (line.starts_with("HTTP/")) {
      self->head = {std::strtol(line.c_str() + std::min(line.find(' '), line.size()), nullptr, 10)};
    } else if (const size_t colon = line.find(':'); colon != std::string::npos) {
      self->head.headers[lowercase(line.substr(0, colon))] = trimmed(line.substr(colon + 1));
    }
    return bytes;
  }

  static size_t take_body(char* data, size_t, size_t bytes, Receiver* self) {
    try {
      self->on_body({data, bytes});
      self->silence = {};
      return bytes;
    } catch (...) {
      self->error = std::current_exception();
      return 0;
    }
  }
};

void set_request(CURL* easy, const HttpClient::Request& request) {
  curl_easy_setopt(easy, CURLOPT_URL, request.url.c_str());
#if CURL_AT_LEAST_VERSION(7, 85, 0)
  curl_easy_setopt(easy, CURLOPT_PROTOCOLS_STR, "http,https");
#else
  curl_easy_setopt(easy, CURLOPT_PROTOCOLS, long{CURLPROTO_HTTP | CURLPROTO_HTTPS});
#endif
  curl_easy_setopt(easy, CURLOPT_USERAGENT, "sluice/" SLUICE_VERSION);
  curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
  curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, static_cast<long>(256 * kKiB));
  curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT, request.connect_seconds);
  if (request.proxy) curl_easy_setopt(easy, CURLOPT_PROXY, request.proxy->c_str());
  if (request.is_head) curl_easy_setopt(easy, CURLOPT_NOBODY, 1L);
  if (request.body) {
    curl_easy_setopt(easy, CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request.body->size()));
    curl_easy_setopt(easy, CURLOPT_POSTFIELDS, request.body->data());
  }
  // A release's libcurl cannot know where this system keeps its certificates.
  static const curl_version_info_data* const built = curl_version_info(CURLVERSION_NOW);
  if (!built->cainfo && !built->capath) {
    if (const std::string file = find_certificates(); !file.empty()) {
      curl_easy_setopt(easy, CURLOPT_CAINFO, file.c_str());
      curl_easy_setopt(easy, CURLOPT_PROXY_CAINFO, file.c_str());
    }
  }
  // Python's clients and the curl program read these, but the library does not.
  for (const char* variable : {"CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"}) {
    if (const std::string file = environment(variable); !file.empty())
      curl_easy_setopt(easy, CURLOPT_CAINFO, file.c_str());
  }
}

HttpClient::Outcome::Kind kind_of(CURLcode result) {
  using Kind = HttpClient::Outcome::Kind;
  switch (result) {
    case CURLE_OK: return Kind::kDone;
    case CURLE_COULDNT_CONNECT: return Kind::kRefused;
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_RESOLVE_PROXY: return Kind::kUnknownHost;
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_URL_MALFORMAT: return Kind::kBadAddress;
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE: return Kind::kUntrusted;
    default: return Kind::kBroken;
  }
}

}  // namespace

std::string HttpHead::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

struct HttpClient::Handles {
  Owned<CURLM, curl_multi_cleanup> multi{curl_multi_init()};  // Holds the open connections.
  Owned<CURL, curl_easy_cleanup> easy{curl_easy_init()};
};

HttpClient::HttpClient() {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  if (started == CURLE_OK) handles_ = std::make_unique<Handles>();
  if (!handles_ || !handles_->multi || !handles_->easy) fail("libcurl could not start");
}

HttpClient::~HttpClient() = default;

HttpClient::Outcome HttpClient::perform(const Request& request, HttpHead& head,
                                        FunctionRef<void(std::string_view)> on_body,
                                        FunctionRef<bool(double)> should_stop) {
  CURL* easy = handles_->easy.get();
  CURLM* multi = handles_->multi.get();
  head = {};
  Receiver receiver{head, on_body};
  std::array<char, CURL_ERROR_SIZE> detail{};
  Owned<curl_slist, curl_slist_free_all> lines;
  for (const std::string& line : request.headers) lines.reset(curl_slist_append(lines.release(), line.c_str()));

  set_request(easy, request);
  curl_easy_setopt(easy, CURLOPT_HTTPHEADER, lines.get());
  curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, detail.data());
  curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, Receiver::take_header);
  curl_easy_setopt(easy, CURLOPT_HEADERDATA, &receiver);
  curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, Receiver::take_body);
  curl_easy_setopt(easy, CURLOPT_WRITEDATA, &receiver);
  curl_multi_add_handle(multi, easy);
  const auto detach = [multi](CURL* used) {
    curl_multi_remove_handle(multi, used);
    curl_easy_reset(used);
  };
  const std::unique_ptr<CURL, decltype(detach)> attached(easy, detach);

  for (int running = 0; curl_multi_perform(multi, &running) == CURLM_OK && running > 0;) {
    if (should_stop(receiver.silence.seconds())) return {Outcome::Kind::kStopped, "it was stopped"};
    curl_multi_poll(multi, nullptr, 0, kPollMilliseconds, nullptr);
  }
  if (receiver.error) std::rethrow_exception(receiver.error);

  int left = 0;
  const CURLMsg* message = curl_multi_info_read(multi, &left);
  const CURLcode result = message ? message->data.result : CURLE_FAILED_INIT;
  if (result != CURLE_OK) return {kind_of(result), detail[0] ? printable(detail.data()) : curl_easy_strerror(result)};
  const char* redirect = nullptr;
  curl_easy_getinfo(easy, CURLINFO_REDIRECT_URL, &redirect);
  return {.redirect = redirect ? redirect : ""};
}

std::optional<std::string> host_of(const std::string& url) {
  const Owned<CURLU, curl_url_cleanup> parts(curl_url());
  if (curl_url_set(parts.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) return std::nullopt;
  const auto get = [&parts](CURLUPart part) {
    char* text = nullptr;
    curl_url_get(parts.get(), part, &text, 0);
    const Owned<char, curl_free> owned(text);
    return lowercase(text ? text : "");
  };
  const std::string scheme = get(CURLUPART_SCHEME);
  return scheme == "http" || scheme == "https" ? std::optional(get(CURLUPART_HOST)) : std::nullopt;
}

}  // namespace sluice
