#include "server/server.h"

#include <algorithm>

#include "base/encoding/ascii.h"
#include "base/encoding/harmless.h"
#include "server/http/connection.h"
#include "server/http/connection_pool.h"
#include "server/http/guards.h"
#include "server/http/request_body.h"
#include "server/request_log.h"
#include "server/routes/routes.h"
#include "server/state/metered_service.h"
#include "server/state/requested_model.h"
#include "server/state/state.h"

namespace sluice::server {
namespace {

constexpr size_t kCostPerConnection = 128 * kKiB;  // Its stack, its buffer and a request's head.
constexpr size_t kSpareRequestMemory = 8 * kMiB;   // For other requests beside one of the largest size.
constexpr std::string_view kRetrySeconds = "3";

ServerOptions with_port(ServerOptions options, int port) {
  options.port = port;
  return options;
}

// What the route's * stands for, if the path is the route's.
std::optional<std::string_view> match(const Route& route, std::string_view path) {
  if (path.size() > 1 && path.ends_with('/')) path.remove_suffix(1);
  if (!route.path.ends_with('*')) return path == route.path ? std::optional<std::string_view>("") : std::nullopt;
  const std::string_view start = route.path.substr(0, route.path.size() - 1);
  return path.starts_with(start) ? std::optional(path.substr(start.size())) : std::nullopt;
}

class InProgress {
 public:
  explicit InProgress(std::atomic<int>& count) : count_(count), place_(++count) {}
  InProgress(const InProgress&) = delete;
  InProgress& operator=(const InProgress&) = delete;
  ~InProgress() { --count_; }

  int place() const { return place_; }

 private:
  std::atomic<int>& count_;
  int place_;
};

}  // namespace

class Server::Implementation {
 public:
  explicit Implementation(const ServerOptions& options)
      : listener(options.host, options.port),
        state{with_port(options, listener.port()), listener.is_loopback(),
              RequestMemory(options.max_request_bytes * kCostPerBodyByte + kSpareRequestMemory)},
        pool_(listener, options.max_connections, extra_connections_,
              [this](Socket& socket, FunctionRef<void(bool)> set_busy) {
                const auto on_request = [this](Exchange& http) { answer(http); };
                const auto on_error = [this](Exchange& http, const HttpError& error) { refuse(http, error); };
                run_connection(socket, state.options, {on_request, on_error, set_busy});
              }) {}

  Listener listener;
  ServerState state;
  std::atomic<bool> is_ready = false;

 private:
  void answer(Exchange& http) {
    MemoryLease memory(state.memory);
    RequestLog log(state.options, http);
    if (pool_.is_past_limit()) http.end_connection_after();
    try {
      dispatch(http, memory, log);
    } catch (const ClientGone&) {
      log.outcome = "the client left";
      throw;
    } catch (const std::exception& failure) {
      const HttpError error = dynamic_cast<const NotOffered*>(&failure)
                                  ? HttpError(404, "model_not_found", failure.what(), "model")
                                  : as_http_error(failure);
      log.outcome = error.code();
      if (error.status() == 500) {
        fmt::print(stderr, "sluice: {:.200} failed: {}\n", printable(http.request().path), printable(error.what()));
      }
      refuse(http, error);
    }
  }

  void dispatch(Exchange& http, MemoryLease& memory, RequestLog& log) {
    const HttpRequest& request = http.request();
    check_host(request, state.options, listener.is_loopback());
    check_origin(http, state.options);
    if (request.method == "OPTIONS") return http.send(204, "", "");
    const Route* route = find_route(request);
    if (route) log.route = route->path;
    if (!route || route->access == Access::kKey) check_api_key(request, state.options);
    if (!route) refuse_unknown(http);
    if (!is_ready) throw HttpError(503, "model_loading", "the model is still loading");

    std::optional<InProgress> in_progress, extra_connection;
    Json body;
    if (request.method == "POST") {
      // A quarter of the connections stay free for status requests. Further ones come out of the requests' memory.
      if (in_progress.emplace(state.requests_in_progress).place() > state.options.max_connections * 3 / 4) {
        memory.grow(kCostPerConnection);
        extra_connection.emplace(extra_connections_);
      }
      body = read_json_body(http, state.options.max_request_bytes, memory);
    }
    RequestedModel model(state, http, Field(body), route->task);
    const auto load = [&]() -> Service& {
      Service& service = model.service();
      log.model = model.name();
      return service;
    };
    MeteredService metered(load, memory);
    const std::string_view rest = match(*route, request.path).value_or("");
    route->handler({metered, http, Field(body), rest, state, memory, model, log.usage});
  }

  const Route* find_route(const HttpRequest& request) const {
    const auto found = std::ranges::find_if(routes_, [&request](const Route& route) {
      return (route.method == request.method || (route.method == "GET" && request.method == "HEAD")) &&
             match(route, request.path);
    });
    return found == routes_.end() ? nullptr : &*found;
  }

  [[noreturn]] void refuse_unknown(Exchange& http) const {
    const HttpRequest& request = http.request();
    std::string methods;
    for (const Route& route : routes_) {
      if (match(route, request.path)) methods += fmt::format("{}{}", methods.empty() ? "" : ", ", route.method);
    }
    if (!methods.empty()) {
      http.add_header("Allow", methods);
      throw HttpError(405, "method_not_allowed", fmt::format("{:.200} takes only {}", request.path, methods));
    }
    const bool lacks_version = find_route({request.method, "/v1" + request.path, {}}) != nullptr;
    throw HttpError(404, "not_found",
                    fmt::format("there is no {:.200} on this server{}", request.path,
                                lacks_version ? "; the client's base URL must end in /v1" : ""));
  }

  // That of the route which shares the most whole segments with the path; of the first route if none shares any.
  ErrorWriter error_writer(const HttpRequest& request) const {
    if (const Route* route = find_route(request)) return route->write_error;
    const std::string path = request.path + '/';
    const auto likeness = [&path](const Route& route) {
      const std::string own = std::string(route.path) + '/';
      return std::count(path.begin(), std::ranges::mismatch(path, own).in1, '/');
    };
    const Route& nearest = *std::ranges::max_element(routes_, {}, likeness);
    return nearest.write_error;
  }

  void refuse(Exchange& http, const HttpError& error) const {
    if (error.status() == 429 || error.status() == 503) http.add_header("Retry-After", kRetrySeconds);
    if (error.status() == 401) http.add_header("WWW-Authenticate", "Bearer");
    error_writer(http.request())(http, error);
  }

  const std::vector<Route> routes_ = all_routes();
  std::atomic<int> extra_connections_ = 0;
  ConnectionPool pool_;  // The last, since its threads use all else.
};

Server::Server(const ServerOptions& options) : implementation_(std::make_unique<Implementation>(options)) {}

Server::~Server() = default;

void Server::serve(std::unique_ptr<Catalog> catalog, std::unique_ptr<ModelPool> models) {
  implementation_->state.catalog = std::move(catalog);
  implementation_->state.models = std::move(models);
  implementation_->is_ready = true;
}

void Server::close() {
  implementation_->listener.close();
  implementation_->state.models->close();
}

std::string Server::url() const {
  const ServerOptions& options = implementation_->state.options;
  const std::string host = options.host == "0.0.0.0" ? "127.0.0.1" : options.host == "::" ? "::1" : options.host;
  return fmt::format("http://{}:{}", host.find(':') == std::string::npos ? host : '[' + host + ']', options.port);
}

bool Server::listens_on_loopback() const { return implementation_->listener.is_loopback(); }

size_t Server::reserved_bytes() const {
  const ServerState& state = implementation_->state;
  return state.memory.limit_bytes() + kSessionStoreBytes + state.options.max_connections * kCostPerConnection;
}

}  // namespace sluice::server
