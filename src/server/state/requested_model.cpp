#include "server/state/requested_model.h"

#include <cmath>

#include "base/durations.h"
#include "server/state/state.h"

namespace sluice::server {

Service& RequestedModel::service() {
  if (lease_) return lease_->service();
  const std::optional<double> seconds = keep_seconds();
  const ModelOffer offer = server_.catalog->choose(body_["model"].loose_text(), task_);
  name_ = offer.name();
  const Stopwatch stopwatch;
  try {
    lease_ = server_.models->acquire(offer, seconds, unless_client_leaves(http_));
  } catch (const Refusal&) {
    throw;
  } catch (const CrowdedOut&) {
    throw;
  } catch (const std::exception& error) {
    throw HttpError(500, "model_load_failed", fmt::format("{} could not be loaded: {}", name_, error.what()));
  }
  load_seconds_ = stopwatch.seconds();
  return lease_->service();
}

std::optional<double> RequestedModel::keep_seconds() const {
  const Field field = body_["keep_alive"];
  if (!field || !http_.request().path.starts_with("/api/")) return std::nullopt;
  if (field.json().is_number()) return field.json() < 0 ? INFINITY : field.json().get<double>();
  const std::optional<double> seconds = parse_duration(field.loose_text());
  if (!seconds) field.refuse(R"(must be a number of seconds or a time such as "5m"; a negative one means for ever)");
  return seconds;
}

}  // namespace sluice::server
