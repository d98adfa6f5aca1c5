#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/encoding/json.h"
#include "base/error.h"
#include "base/function_ref.h"

namespace sluice::cli {

// A request that the server refused, or that never reached it.
class ServerError : public Error {
 public:
  ServerError(long status, const std::string& message) : Error(message), status_(status) {}
  // The HTTP status, or 0 if nothing answered.
  long status() const { return status_; }

 private:
  long status_;
};

// Talks to a running `sluice serve`. It follows no redirects, so only that server sees the key.
class ServerClient {
 public:
  // `url` may lack "http://", and may end in "/v1". Without `api_key`, SLUICE_API_KEY counts.
  ServerClient(const std::string& url, const std::optional<std::string>& api_key);

  // Without "/v1" or a slash at the end.
  const std::string& url() const { return url_; }
  // Empty if there is none.
  const std::string& api_key() const { return api_key_; }

  // `path` is such as "/v1/models". Throws ServerError.
  Json get(const std::string& path) const;

  // Waits for as long as the answer takes. Throws ServerError.
  Json post(const std::string& path, const Json& body) const;

  // Hands on the data of each server-sent event. Asks `is_cancelled` many times a second; if that says yes, it hangs
  // up and returns false. Throws ServerError, and whatever the callbacks throw.
  bool post_stream(const std::string& path, const Json& body, FunctionRef<void(std::string_view)> on_event,
                   FunctionRef<bool()> is_cancelled) const;

 private:
  Json ask(const std::string& path, const std::optional<std::string>& body) const;
  // A POST if there is a body. `consume` removes what it can use from a good answer's bytes, and returns how many it
  // holds itself. False if it was cancelled.
  bool exchange(const std::string& path, const std::optional<std::string>& body,
                FunctionRef<size_t(std::string&)> consume, FunctionRef<bool()> is_cancelled) const;
  std::string describe_refusal(const std::string& path, long status, const std::string& body) const;

  std::string url_;
  std::string api_key_;
  bool is_loopback_ = false;
};

// The message in an error body of any of the server's APIs, safe to print. Empty if `body` holds none.
std::string error_message(const Json& body);

}  // namespace sluice::cli
