#include "server/state/session_store.h"

#include <algorithm>

namespace sluice::server {

SessionStore::Turn SessionStore::begin_turn(const std::string& id, std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  if (!turn_ended_.wait_for(lock, patience, [&] { return !in_turn_.contains(id); })) return nullptr;
  const auto place = in_turn_.insert(id).first;
  lock.unlock();
  return {&*place, [this, place](const std::string*) {
            const std::lock_guard ending(mutex_);
            in_turn_.erase(place);
            turn_ended_.notify_all();
          }};
}

std::optional<std::vector<Message>> SessionStore::load(const std::string& id) const {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find(sessions_, id, &Session::id);
  if (found != sessions_.end()) return found->messages;
  if (std::ranges::count(dropped_, std::hash<std::string>()(id)) > 0) return std::nullopt;
  return std::vector<Message>();
}

void SessionStore::save(const std::string& id, std::vector<Message> messages) {
  const size_t bytes = sizeof(Session) + id.size() + memory_bytes(messages);
  const std::lock_guard lock(mutex_);
  sessions_.remove_if([&id](const Session& session) { return session.id == id; });
  size_t kept_bytes = dropped_.size() * sizeof(size_t), kept = 0;
  if (kept_bytes + bytes > kSessionStoreBytes) return note_dropped(id);
  sessions_.push_front({id, std::move(messages), bytes});
  sessions_.remove_if([&](const Session& session) {
    kept_bytes += session.bytes;
    const bool goes = ++kept > kMaxSessions || kept_bytes > kSessionStoreBytes;
    if (goes) note_dropped(session.id);
    return goes;
  });
}

void SessionStore::note_dropped(const std::string& id) {
  if (dropped_.size() == kMaxDroppedSessions) dropped_.pop_front();
  dropped_.push_back(std::hash<std::string>()(id));
}

size_t memory_bytes(const std::vector<Message>& messages) {
  size_t bytes = messages.capacity() * sizeof(Message);
  for (const Message& message : messages) {
    bytes += message.content.capacity() + message.reasoning.capacity() + message.call_id.capacity();
    for (const AttachedImage& image : message.images)
      bytes += sizeof image + image.key.capacity() + image.name.capacity() + image.problem.capacity();
    for (const ToolCall& call : message.calls) {
      bytes += sizeof(ToolCall) + call.id.capacity() + call.name.capacity() + call.arguments.capacity();
    }
  }
  return bytes;
}

}  // namespace sluice::server
