// The chat page.

#include "server/routes/page_files.h"
#include "server/routes/routes.h"

namespace sluice::server {
namespace {

// The browser refuses to parse any string as HTML or script: the one Trusted Types policy only names the page's worker.
constexpr std::string_view kContentSecurityPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; font-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types colour-worker";

std::string_view content_type(std::string_view name) {
  if (name.ends_with(".html")) return "text/html; charset=utf-8";
  if (name.ends_with(".css")) return "text/css; charset=utf-8";
  if (name.ends_with(".woff2")) return "font/woff2";
  return name.ends_with(".svg") ? "image/svg+xml" : "text/javascript; charset=utf-8";
}

void send_file(Exchange& http, std::string_view name) {
  for (const PageFile& file : page_files()) {
    if (file.name != name) continue;
    http.add_header("Content-Security-Policy", kContentSecurityPolicy);
    http.add_header("Referrer-Policy", "no-referrer");
    http.add_header("Cache-Control", "no-cache");
    return http.send(200, content_type(name), file.bytes);
  }
  throw HttpError(404, "not_found", "the chat page has no such file");
}

}  // namespace

std::vector<Route> page_routes() {
  return {
      {"GET", "/", [](const Call& call) { send_file(call.http, "index.html"); }, write_openai_error, Access::kOpen},
      {"GET", "/web/*", [](const Call& call) { send_file(call.http, call.path_rest); }, write_openai_error,
       Access::kOpen},
  };
}

}  // namespace sluice::server
