#include "text/jinja/budget.h"

#include <utility>

#include "base/error.h"

namespace sluice::jinja {
namespace {

// Per thread, so that every string and list is counted without being handed a budget.
thread_local Budget* active_budget = nullptr;

}  // namespace

Budget::Budget() { active_budget = this; }
Budget::~Budget() { active_budget = nullptr; }

void spend(uint64_t steps) {
  if (active_budget == nullptr) return;
  active_budget->steps_ += steps;
  if (active_budget->steps_ > kMaxSteps) fail("rendering takes more than the limit of {} steps", kMaxSteps);
}

Charge::Charge(Charge&& other) noexcept : budget_(other.budget_), bytes_(std::exchange(other.bytes_, 0)) {}

Charge& Charge::operator=(Charge&& other) noexcept {
  std::swap(budget_, other.budget_);
  std::swap(bytes_, other.bytes_);
  return *this;
}

Charge::~Charge() {
  if (bytes_ != 0) budget_->held_bytes_ -= bytes_;
}

void Charge::grow(size_t bytes) {
  if (active_budget == nullptr) return;
  budget_ = active_budget;
  if (bytes > kMaxHeldBytes - budget_->held_bytes_) {
    fail("rendering needs more than the limit of {} MiB", kMaxHeldBytes >> 20);
  }
  budget_->held_bytes_ += bytes;
  bytes_ += bytes;
}

DepthGuard::DepthGuard(int& depth, int limit, const char* what) : depth_(depth) {
  if (depth >= limit) fail("{} nest deeper than the limit of {} levels", what, limit);
  ++depth;
}

}  // namespace sluice::jinja
