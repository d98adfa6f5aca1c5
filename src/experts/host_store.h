#pragma once

#include <deque>
#include <memory>
#include <unordered_map>
#include <vector>

#include "base/timeline.h"
#include "experts/loader.h"
#include "experts/slot_table.h"
#include "experts/store.h"
#include "experts/wait_share.h"

namespace sluice {

// Experts in RAM. A miss is read from disk straight into its slot. If the loader leaves it unfinished, it is finished
// when it is needed or during a wait: a wrong guess then costs no computation, and a right one is in the CPU's caches
// for its product.
class HostStore final : public ExpertStore {
 public:
  // Starts with no slots. They lie in `buffer`, which the host must reach.
  HostStore(const ModelSource& source, std::unique_ptr<Buffer> buffer, std::unique_ptr<ExpertLoader> loader,
            Timeline* timeline = nullptr);

  const SlotTable& table() const { return table_; }
  SlotTable& table() { return table_; }
  // Then no expert moves, and each may be read without a request.
  bool has_read_everything() const { return table_.holds_everything() && reading_.empty() && !table_.has_unfinished(); }
  // Whether the open request's next group would come without waiting.
  bool has_group_ready() const { return !ready_.empty(); }

  int slots() const override { return table_.size(); }
  bool has_empty_slot() const override { return table_.has_empty_slot(); }
  bool has_empty_slot_for(int layer) const override { return table_.has_empty_slot_for(layer); }
  void resize(int slots) override;
  void preload() override;
  ExpertSet resident(int layer) const override { return table_.resident(layer); }
  void prefetch(int layer, std::span<const ExpertUse> uses) override;
  void expect(std::span<const ExpertGuess> guesses) override;
  // Like prefetch(), while the request before is open: the disk then does not rest between the two.
  void prefetch_early(int layer, std::span<const ExpertUse> uses);
  // Like expect(), but no read starts before the next request's own.
  void expect_after_request(std::span<const ExpertGuess> guesses);
  void set_heats(int layer, std::span<const ExpertUse> uses) override { table_.set_heats(layer, uses); }
  void raise_heats(double least) override { table_.raise_heats(least); }
  StoreCounts counts() const override { return counts_; }

  // A promise to call tend() often. Reads then start only there or in a wait, so the caller chooses a moment at which
  // the system call holds nobody up. Guesses yield to needed reads, and a prefetch takes each slot only when the disk
  // is ready for it.
  void set_tended(bool is_tended);
  // May be called from within the loader's steps on its helpers.
  void tend();

 private:
  struct Held {
    int id;
    int slot;
  };

  struct Prefetched {
    int layer;
    int slot;
  };

  void open(int layer, std::span<const ExpertUse> uses, CountLeftInRam count_left) override;
  ExpertGroup next() override;
  void close() noexcept override;

  std::optional<int> start_read(int layer, ExpertUse use, bool is_prefetch, bool may_yield = false);
  bool start_prefetch(int layer, ExpertUse use, bool may_yield = false);
  bool has_paces() const { return is_tended_ && loader_->has_paces(); }
  void submit();
  void start_needed_reads();
  void start_guessed_reads();
  void keep_disk_busy();
  void wait_for_disk();
  void collect_reads();
  void finish_landed();
  bool finish_a_prefetched();
  std::vector<std::exception_ptr> finish(std::span<const int> slots);
  void fail_or_read_again(int id, const std::exception_ptr& error);
  void release_prefetched(FunctionRef<bool(int layer)> which);
  void release_prefetched();
  void release(std::vector<int>& slots);

  const ModelSource& source_;
  SlotTable table_;
  std::unique_ptr<ExpertLoader> loader_;  // After the table, as reads must end before their slots do.
  Timeline* timeline_;
  StoreCounts counts_;
  size_t given_up_bytes_ = 0;  // They are taken off the next reads, so that the count never falls.
  bool is_tended_ = false;

  // Slots being read, each with one pin, and the expert's id if the open request waits for it.
  std::unordered_map<int, std::optional<int>> reading_;
  std::vector<Prefetched> prefetched_;  // Pinned until their layer's request has claimed its own.
  std::deque<ExpertGuess> guesses_;
  WaitShare wait_share_;

  int layer_ = 0;
  int undelivered_ = 0;
  std::deque<ExpertUse> waiting_;  // For a slot or for room in the disk's queue.
  // Their reads began before the request, so a failure may be one that has passed.
  std::vector<ExpertUse> adopted_;
  std::deque<Held> landed_;  // Read, but not yet checked and arranged.
  std::deque<Held> ready_;
  std::vector<int> delivered_;
  std::vector<ExpertView> views_;
};

}  // namespace sluice
