#include "api/http_error.h"

#include "engine/memory/memory_pool.h"
#include "service/reply.h"
#include "service/request.h"

namespace sluice::api {

HttpError as_http_error(const std::exception& error) {
  if (const auto* known = dynamic_cast<const HttpError*>(&error)) return *known;
  if (const auto* refusal = dynamic_cast<const Refusal*>(&error)) {
    switch (refusal->kind()) {
      case Refusal::Kind::kInvalid: return {400, "invalid_request", error.what()};
      case Refusal::Kind::kTooLong: return {400, "context_length_exceeded", error.what()};
      case Refusal::Kind::kBusy: return {429, "server_busy", error.what()};
      case Refusal::Kind::kClosing: return {503, "server_closing", error.what()};
    }
  }
  if (dynamic_cast<const CrowdedOut*>(&error)) return {503, "server_busy", error.what()};
  // Not a 5xx, which clients would send again unasked, though the same settings may give the same answer.
  if (dynamic_cast<const SchemaViolation*>(&error)) return {422, "schema_enforcement_failed", error.what()};
  return {500, "internal_error", error.what()};
}

}  // namespace sluice::api
