#pragma once

#include <cstdint>
#include <list>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "chat/conversation.h"

namespace sluice {

// The tokens of recent answers, by what came before them and what they mean. Threads may share one.
class TurnMemory {
 public:
  static constexpr size_t kMaxBytes = size_t{4} << 20;

  // `context` is a checksum of all tokens before the turn's own. The least recently used turns make room.
  void store(uint64_t context, const Message& answer, std::vector<int32_t> tokens);
  // A turn with calls is also found without its reasoning, which many clients do not send back.
  std::optional<std::vector<int32_t>> find(uint64_t context, const Message& answer);

 private:
  struct Entry {
    uint64_t key;
    uint64_t reasoning;
    std::vector<int32_t> tokens;

    size_t bytes() const;
  };

  void erase(std::list<Entry>::iterator entry);

  std::mutex mutex_;
  std::list<Entry> entries_;  // The most recently used first.
  std::unordered_map<uint64_t, std::list<Entry>::iterator> by_key_;
  size_t bytes_ = 0;
};

}  // namespace sluice
