#include "chat/turn_memory.h"

#include <algorithm>
#include <cmath>

#include "base/checksum.h"
#include "base/error.h"
#include "chat/history.h"
#include "chat/markup.h"

namespace sluice {
namespace {

constexpr size_t kNodeBytes = 128;  // Of the list and the table, with the allocator's share.

uint64_t text_checksum(std::string_view text) { return checksum(std::as_bytes(std::span(text))); }

void spell_text(std::string& out, std::string_view text) { out += fmt::format("{}:{}", text.size(), text); }

// One spelling for all that clients make of a value: they reorder keys, and write 1.0 as 1.
void spell_value(std::string& out, const Json& value) {
  if (value.is_object()) {
    std::vector<std::pair<std::string_view, const Json*>> members;
    for (const auto& [key, member] : value.get_ref<const Json::object_t&>()) members.emplace_back(key, &member);
    std::sort(members.begin(), members.end());
    out += '{';
    for (const auto& [key, member] : members) {
      spell_text(out, key);
      spell_value(out, *member);
    }
  } else if (value.is_array()) {
    out += '[';
    for (const Json& element : value) spell_value(out, element);
  } else if (value.is_number_float() && value.get<double>() == std::floor(value.get<double>())) {
    out += fmt::format("{:.0f}", value.get<double>() + 0.0);
  } else {
    out += value.dump();
  }
  out += ';';
}

uint64_t key_of(uint64_t context, const Message& answer) {
  std::string meaning = fmt::format("{} ", context);
  spell_text(meaning, trim(answer.content));
  for (const ToolCall& call : answer.calls) {
    spell_text(meaning, call.name);
    spell_value(meaning, arguments_object(call.arguments));
  }
  return text_checksum(meaning);
}

}  // namespace

size_t TurnMemory::Entry::bytes() const { return kNodeBytes + tokens.capacity() * sizeof(int32_t); }

void TurnMemory::store(uint64_t context, const Message& answer, std::vector<int32_t> tokens) {
  tokens.shrink_to_fit();
  Entry entry{key_of(context, answer), text_checksum(trim(answer.reasoning)), std::move(tokens)};
  if (entry.bytes() > kMaxBytes) return;
  const std::lock_guard lock(mutex_);
  if (const auto old = by_key_.find(entry.key); old != by_key_.end()) erase(old->second);
  bytes_ += entry.bytes();
  entries_.push_front(std::move(entry));
  by_key_[entries_.front().key] = entries_.begin();
  while (bytes_ > kMaxBytes) erase(std::prev(entries_.end()));
}

std::optional<std::vector<int32_t>> TurnMemory::find(uint64_t context, const Message& answer) {
  const uint64_t key = key_of(context, answer);
  const std::string_view reasoning = trim(answer.reasoning);
  const bool takes_any_reasoning = reasoning.empty() && !answer.calls.empty();
  const std::lock_guard lock(mutex_);
  const auto found = by_key_.find(key);
  if (found == by_key_.end()) return std::nullopt;
  if (!takes_any_reasoning && found->second->reasoning != text_checksum(reasoning)) return std::nullopt;
  entries_.splice(entries_.begin(), entries_, found->second);
  return entries_.front().tokens;
}

void TurnMemory::erase(std::list<Entry>::iterator entry) {
  bytes_ -= entry->bytes();
  by_key_.erase(entry->key);
  entries_.erase(entry);
}

}  // namespace sluice
