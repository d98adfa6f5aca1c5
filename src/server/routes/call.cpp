#include "server/routes/call.h"

#include "server/state/state.h"

namespace sluice::server {
namespace {

constexpr std::chrono::milliseconds kLookInterval{100};
// Padding gives up the status code, so it is kept for when a client's patience is at stake.
constexpr int kIntervalsBeforePadding = 6;
constexpr size_t kCostPerKeptLogprob = 128;
constexpr size_t kCostPerLogprobAsJson = 896;

Finished pump(const Call& call, Reply& reply, size_t cost_per_logprob, FunctionRef<void(const ReplyEvent&)> on_event,
              FunctionRef<void()> on_look) {
  while (true) {
    std::optional<ReplyEvent> event = reply.next(kLookInterval);
    if (call.http.client_is_gone()) throw ClientGone();
    if (event) {
      if (auto* finished = std::get_if<Finished>(&*event)) {
        call.usage.prompt_tokens += finished->usage.prompt_tokens;
        call.usage.cached_tokens += finished->usage.cached_tokens;
        call.usage.generated_tokens += finished->usage.generated_tokens;
        return std::move(*finished);
      }
      if (const auto* token = std::get_if<TokenLogprobs>(&*event)) {
        call.memory.grow((token->top.size() + 1) * cost_per_logprob);
      }
      on_event(*event);
    }
    on_look();
  }
}

}  // namespace

Finished stream_reply(const Call& call, Reply& reply, FunctionRef<void(const ReplyEvent&)> on_event,
                      FunctionRef<void()> keep_alive) {
  return pump(call, reply, kCostPerKeptLogprob, on_event, [&] {
    if (call.http.silent_seconds() >= call.server.options.keep_alive_seconds) keep_alive();
  });
}

Finished await_reply(const Call& call, Reply& reply) {
  const auto ignore = [](const ReplyEvent&) {};
  int intervals = kIntervalsBeforePadding;
  return pump(call, reply, kCostPerLogprobAsJson, ignore, [&] {
    if (call.http.silent_seconds() < intervals * call.server.options.keep_alive_seconds) return;
    call.http.pad();
    intervals = 1;
  });
}

}  // namespace sluice::server
