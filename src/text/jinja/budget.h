#pragma once

#include <cstddef>
#include <cstdint>

namespace sluice::jinja {

// A template comes with a downloaded model, so nothing that it does may be unbounded.
constexpr size_t kMaxSourceBytes = size_t{1} << 20;
constexpr int kMaxSyntaxDepth = 100;       // Blocks and brackets inside one another.
constexpr int kMaxExpressionHeight = 400;  // A chain such as a + b + c grows by one with each operator.
constexpr int kMaxEvaluationDepth = 1000;  // Blocks, expressions and macro calls in progress.
constexpr int kMaxValueDepth = 200;
constexpr uint64_t kMaxSteps = 50'000'000;
constexpr size_t kMaxHeldBytes = size_t{128} << 20;

// Counts the work and memory of the calling thread for as long as it lives. What it counted must not outlive it.
class Budget {
 public:
  Budget();
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget();

 private:
  friend class Charge;
  friend void spend(uint64_t steps);

  uint64_t steps_ = 0;
  size_t held_bytes_ = 0;
};

// A step is about the work of evaluating one node. Without a Budget these count nothing.
void spend(uint64_t steps);
inline void spend_copying(size_t bytes) { spend(1 + bytes / 256); }
inline void spend_scanning(size_t bytes) { spend(1 + bytes / 8); }

// The memory that one object holds against the budget.
class Charge {
 public:
  Charge() = default;
  Charge(Charge&& other) noexcept;
  Charge& operator=(Charge&& other) noexcept;
  ~Charge();

  // Call before allocating.
  void grow(size_t bytes);

 private:
  Budget* budget_ = nullptr;
  size_t bytes_ = 0;
};

// Counts one level of recursion for as long as it lives.
class DepthGuard {
 public:
  DepthGuard(int& depth, int limit, const char* what);
  DepthGuard(const DepthGuard&) = delete;
  DepthGuard& operator=(const DepthGuard&) = delete;
  ~DepthGuard() { --depth_; }

 private:
  int& depth_;
};

}  // namespace sluice::jinja
