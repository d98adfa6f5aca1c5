#include "server/request_log.h"

#include <algorithm>
#include <array>

#include "api/stamps.h"
#include "base/encoding/harmless.h"

namespace sluice::server {

RequestLog::~RequestLog() {
  constexpr std::array<std::string_view, 4> kProbes{"/health", "/ready", "/status", "/metrics"};
  if (!options_.log || (!options_.logs_probes && outcome.empty() && std::ranges::count(kProbes, route) > 0)) return;
  const HttpRequest& request = http_.request();
  std::string line = fmt::format("{} {:.16} {:.60}", timestamp(unix_seconds()), printable(request.method),
                                 route.empty() ? printable(request.path) : route);
  if (http_.status() > 0) line += fmt::format(" {}", http_.status());
  line += fmt::format(" in {:.2f} s", stopwatch_.seconds());
  if (!model.empty()) line += ", " + printable(model);
  if (usage.prompt_tokens > 0) {
    line += fmt::format(", {} tokens in ({} cached) and {} out", usage.prompt_tokens, usage.cached_tokens,
                        usage.generated_tokens);
  }
  options_.log(outcome.empty() ? line : line + ": " + outcome);
}

}  // namespace sluice::server
