#pragma once

#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>

#include "base/function_ref.h"
#include "service/model_service.h"

namespace sluice {

// A model that can be loaded on demand.
struct ModelOffer {
  ModelDescription description;  // Its name, and what its files' headers tell.
  ModelLocation location;
  int64_t changed_at = 0;  // In nanoseconds since 1970. A loaded model gives way to an offer with another time.
  int vocabulary = 0;
  // These two are called for each load, and may throw.
  // How long it stays loaded without a request, until one says otherwise. May be infinite.
  std::function<double()> keep_seconds;
  std::function<ServiceSettings()> settings;

  const std::string& name() const { return description.name; }
};

// Loads models when they are asked for, within one budget, and unloads them when they are idle or in the way. A model
// is never unloaded under a request. Any thread may call.
class ModelPool {
  struct Entry;

 public:
  struct Settings {
    std::optional<size_t> memory_bytes;
    size_t reserved_bytes = 0;  // Of that, for what the caller will allocate later.
    bool expects_several = false;
    std::function<void(const std::string&)> tell;  // Hears what was unloaded, and why.
  };

  // Keeps a model loaded. It must outlive the service's replies.
  class Lease {
   public:
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

    Service& service() const;

   private:
    friend ModelPool;
    Lease(ModelPool& pool, std::shared_ptr<Entry> entry, bool is_use);

    ModelPool& pool_;
    std::shared_ptr<Entry> entry_;
    bool is_use_;
  };

  enum class State : uint8_t { kStored, kLoading, kLoaded };

  struct Listed {
    ModelOffer offer;  // With the whole description, once it is loaded.
    State state = State::kStored;
    double progress = 0;      // Of loading, from 0 to 1.
    double seconds_left = 0;  // Until it is unloaded. May be infinite.
    ServiceStatus status;
  };

  // A function of this kind is called ten times a second during a wait, and may throw.
  using Waiting = FunctionRef<void()>;

  explicit ModelPool(Settings settings);
  ~ModelPool();

  // Waits until the model is loaded, or throws why it cannot be.
  std::unique_ptr<Lease> acquire(const ModelOffer& offer, std::optional<double> keep_seconds, Waiting waiting);
  // For a look at a loaded model, by default the most recently used. Null if there is none.
  std::unique_ptr<Lease> peek(const std::string& name = "");
  // Waits for the requests under way, and then until the memory is free.
  void unload(const std::string& name, Waiting waiting);
  // Takes as much of the budget as the models can spare, from `least` to `most`, for the length of `work`.
  void borrow(size_t least, size_t most, Waiting waiting, FunctionRef<void(size_t bytes)> work);

  // The loaded models and those that are on their way, the most recently used first.
  std::vector<Listed> list() const;
  size_t budget_bytes() const { return budget_bytes_; }

  // Ends every reply, refuses new requests and writes the prefix caches to disk.
  void close();

 private:
  using Lock = std::unique_lock<std::mutex>;

  void run();
  void unload(Lock& lock, const std::shared_ptr<Entry>& entry);
  void load(Lock& lock, const std::shared_ptr<Entry>& entry);
  std::unique_ptr<Service> open(Entry& entry);
  std::shared_ptr<MemoryPool> memory();
  bool make_way_for(const Entry* asker);
  void wait(Lock& lock, Waiting waiting, FunctionRef<bool()> is_over);

  const Settings settings_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::list<std::shared_ptr<Entry>> entries_;  // In the order in which they were asked for.
  std::shared_ptr<MemoryPool> memory_;
  std::atomic<size_t> budget_bytes_;
  int borrowers_ = 0;
  uint64_t departures_ = 0;  // Of models and borrowers.
  bool is_loading_ = false;
  bool is_closing_ = false;
  std::thread thread_;  // Loads and unloads, one model at a time.
};

}  // namespace sluice
