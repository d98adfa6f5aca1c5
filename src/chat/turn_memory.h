#pragma once

#include <cstdint>
#include <list>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "chat/conversation.h"
#include "chat/turn_files.h"

namespace sluice {

// The tokens of recent answers, by what came before them and what they mean. Threads may share one.
class TurnMemory {
 public:
  static constexpr size_t kMaxBytes = size_t{4} << 20;

  // From now on turns are also written there, and looked for there.
  void use_files(TurnFiles files);
  // `context` is a checksum of all tokens before the turn's own. The least recently used turns make room.
  void store(uint64_t context, const Message& answer, std::vector<int32_t> tokens);
  // A turn with calls is also found without its reasoning, which many clients do not send back.
  std::optional<std::vector<int32_t>> find(uint64_t context, const Message& answer);

 private:
  using Entries = std::list<RememberedTurn>;

  bool add(RememberedTurn turn);
  void erase(Entries::iterator entry);

  std::mutex mutex_;
  std::optional<TurnFiles> files_;
  Entries entries_;  // The most recently used first.
  std::unordered_map<uint64_t, Entries::iterator> by_key_;
  size_t bytes_ = 0;
};

}  // namespace sluice
