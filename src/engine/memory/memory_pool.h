#pragma once

#include <array>
#include <vector>

#include "base/error.h"
#include "base/stopwatch.h"
#include "base/turns.h"
#include "engine/memory/memory_plan.h"

namespace sluice {

// What would fit if other models were not loaded.
class CrowdedOut : public Error {
 public:
  CrowdedOut() : Error("the other models that are in use leave too little memory for this one; try again") {}
};

// The memory that models share. It owns the budget: it knows what each model holds, takes cached experts from the
// others for the one that runs, and gives way to other programs. Where several threads use it or its members, each does
// so only in its turn. So models also take turns on the cores.
class MemoryPool {
 public:
  // A discrete GPU has memory of its own. Several of them share one budget. What an integrated GPU holds counts twice:
  // against the host's budget, and against the part of RAM that its driver grants.
  enum class Tier : uint8_t { kHost, kGpu, kGrant };
  static constexpr std::array kTiers{Tier::kHost, Tier::kGpu, Tier::kGrant};

  class Member {
   public:
    virtual ~Member() = default;
    virtual size_t held_bytes(Tier tier) const = 0;
    // What it needs to run, with the smallest expert cache.
    virtual size_t least_bytes(Tier tier) const { return held_bytes(tier); }
    // With less than this it would be so slow that loading it anew for each request is quicker.
    virtual size_t useful_bytes(Tier tier) const { return least_bytes(tier); }
    // Evicts experts until it holds at most `bytes`, or its least.
    virtual void shrink_to(Tier, size_t) {}

    bool is_busy = false;  // It has requests, and so keeps a fair share of its cache.
  };

  // Memory of a fixed size, for something that is no engine.
  class Share final : public Member {
   public:
    // Throws CrowdedOut. One that lasts must leave the models their useful sizes.
    Share(MemoryPool& pool, size_t host_bytes, bool lasts = false);
    ~Share() override { pool_.leave(*this); }
    size_t held_bytes(Tier tier) const override { return tier == Tier::kHost ? bytes_ : 0; }

   private:
    MemoryPool& pool_;
    size_t bytes_;
  };

  // For one model, or several with this very plan.
  explicit MemoryPool(const MemoryPlan& plan);
  // For any models. The overhead of `host` is what the process needs without them.
  explicit MemoryPool(const Budget& host) : host_(host) {}

  Turns& turns() { return turns_; }
  const Budget& host() const { return host_; }
  const std::optional<Budget>& gpu() const { return gpu_; }
  size_t grant_bytes() const { return grant_bytes_; }
  size_t member_count() const { return members_.size(); }
  bool is_empty() const { return members_.empty(); }
  size_t held_bytes(Tier tier) const;

  // A model is planned as if it were alone. These two bracket its opening, to tell its memory from the others'.
  void start_opening() { before_opening_ = HostMemory::measure(); }
  HostMemory as_if_alone(const HostMemory& measured) const;
  // A GPU's driver stays in memory after the model that loaded it.
  void count_driver(size_t host_bytes);
  // Takes the budgets of `plan` where the pool has none, or is empty. Throws CrowdedOut if they are larger otherwise.
  void adopt_budgets(const MemoryPlan& plan);
  // What a model with this plan holds besides its core and caches, such as its tokenizer and prefix cache.
  size_t own_overhead(const MemoryPlan& plan, Tier tier) const;

  void leave(const Member& member) { std::erase(members_, &member); }
  // Whether `newcomer` and each member could have its useful size while the others keep their least.
  bool has_room_for(const Member& newcomer) const;
  // The most that `member` can have, if the others keep only their least. Without one, that of a newcomer.
  size_t room_for(const Member* member, Tier tier) const;
  // Of that room, what its cache should leave for now to busy models and to other programs.
  size_t left_to_others(const Member& member, Tier tier) const;
  // Joins if need be, and shrinks the others' caches, the least recently used first, until `member` can hold `bytes`.
  void claim(Member& member, Tier tier, size_t bytes);
  bool is_busy_besides(const Member& member) const;

  // Only an automatic budget does.
  bool yields_to_other_programs() const { return host_.left_to_others.has_value(); }
  bool is_pressure_check_due() const;
  // Looks at how much memory other programs need. True if that has changed.
  bool check_pressure();

 private:
  size_t capacity(Tier tier) const;
  size_t kept_bytes(const Member& member, Tier tier) const;
  size_t yielded_bytes(Tier tier) const { return tier == Tier::kHost ? yielded_bytes_ : 0; }

  Turns turns_;
  Budget host_;
  std::optional<Budget> gpu_;
  size_t grant_bytes_ = 0;
  HostMemory before_opening_;
  size_t driver_bytes_ = 0;
  size_t yielded_bytes_ = 0;
  Stopwatch since_pressure_check_;
  std::vector<Member*> members_;  // The least recently used first.
};

}  // namespace sluice
