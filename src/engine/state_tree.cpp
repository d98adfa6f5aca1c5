#include "engine/state_tree.h"

#include <algorithm>

#include "base/error.h"

namespace sluice {
namespace {

// Bounds the index of a model whose states are tiny.
constexpr size_t kMaxStates = 2048;
// A turn leaves about this many states, which turns the order of their files into an age.
constexpr int kStatesPerRequest = 2;

bool is_state(const StatePart& part) { return part.length > 0; }

}  // namespace

StateTree::Pin::Pin(StateTree& tree, const StateKey& key) : tree_(tree) { move_to(key); }

StateTree::Pin::~Pin() { tree_.release(key_); }

void StateTree::Pin::move_to(const StateKey& key) {
  if (const auto found = tree_.nodes_.find(key); found != tree_.nodes_.end()) ++found->second.holders;
  tree_.release(std::exchange(key_, key));
}

StateTree::StateTree(StateLimits limits) : limits_(std::move(limits)) {
  if (limits_.disk_bytes == 0) return;
  try {
    files_.emplace(limits_.folder);
  } catch (const Error& error) {
    limits_.warn(error.what());
    limits_.disk_bytes = 0;
    return;
  }
  load_index();
  make_disk_room(0);
}

// From the roots down, so that whatever has lost an ancestor is left out.
void StateTree::load_index() {
  if (!files_) return;
  const std::vector<StateFiles::Listed> listed = files_->list();
  std::multimap<StateKey, const StateFiles::Listed*> by_parent;
  std::map<StateKey, int64_t> last_uses;
  for (const StateFiles::Listed& file : listed) {
    by_parent.emplace(file.part.parent, &file);
    if (is_state(file.part)) last_uses.emplace(file.part.key, now_ = std::ssize(last_uses) / kStatesPerRequest);
  }
  std::vector<StateKey> pages{StateKey{}};
  for (size_t i = 0; i < pages.size(); ++i) {
    while (const auto child = by_parent.extract(pages[i])) {
      const StateFiles::Listed& file = *child.mapped();
      if (contains(file.part.key) || file.part.key == StateKey{} || file.file_bytes == 0) {
        files_->remove(file.part);
        continue;
      }
      Node& node = insert(file.part);
      disk_bytes_ += node.file_bytes = file.file_bytes;
      node.last_use = last_uses[file.part.key];
      if (!is_state(file.part)) pages.push_back(file.part.key);
    }
  }
  for (const auto& [parent, orphan] : by_parent) files_->remove(orphan->part);
  for (const StateKey& page : pages) const Pin drops_a_page_without_states(*this, page);
}

SchedulerStatus::PrefixCache StateTree::usage() const {
  return {.checkpoints = states_,
          .memory_bytes = memory_bytes_,
          .memory_limit = limits_.memory_bytes,
          .disk_bytes = disk_bytes_,
          .disk_limit = limits_.disk_bytes};
}

bool StateTree::make_room(size_t bytes) {
  while (memory_bytes_ + bytes > limits_.memory_bytes) {
    if (Node* node = next_to_spill(true)) {
      const Pin pin(*this, node->part.key);
      if ((node->file_bytes > 0 || write(*node)) && node->content) {
        memory_bytes_ -= node->content->size();
        node->content.reset();
      }
    } else if (!evict_cheapest([](const Node& part) { return part.content.has_value(); })) {
      return false;
    }
  }
  return true;
}

void StateTree::add(const StatePart& part, std::vector<std::byte> content) {
  if (is_state(part) && states_ >= kMaxStates) evict_cheapest([](const Node&) { return true; });
  memory_bytes_ += content.size();
  insert(part).content = std::move(content);
}

const std::vector<std::byte>* StateTree::in_memory(const StateKey& key) const {
  const Node& node = nodes_.at(key);
  return node.content ? &*node.content : nullptr;
}

bool StateTree::read(const StateKey& key, std::span<std::byte> content) const {
  if (!files_) return false;
  try {
    files_->read(nodes_.at(key).part, content);
    return true;
  } catch (const Error& error) {
    limits_.warn(fmt::format("{}; computing that part again", error.what()));
    return false;
  }
}

void StateTree::discard(const StateKey& key) {
  std::vector<StateKey> states;
  for (const auto& [state, node] : nodes_) {
    if (is_state(node.part) && any_on_branch(node, [&](const Node& part) { return part.part.key == key; }))
      states.push_back(state);
  }
  for (const StateKey& state : states) erase(nodes_.at(state));
}

void StateTree::start_request() {
  ++now_;
  disk_works_ = true;
}

void StateTree::touch(const StateKey& state) {
  const auto found = nodes_.find(state);
  if (found == nodes_.end()) return;
  found->second.last_use = now_;
  if (files_ && found->second.file_bytes > 0) files_->touch(found->second.part);
}

bool StateTree::write_one() {
  Node* node = next_to_spill(false);
  if (!node) return false;
  const Pin pin(*this, node->part.key);
  return write(*node);
}

StateTree::Node& StateTree::insert(const StatePart& part) {
  if (const auto parent = nodes_.find(part.parent); parent != nodes_.end()) ++parent->second.holders;
  if (is_state(part)) {
    ++states_;
    ++state_lengths_[part.length];
  }
  return nodes_[part.key] = {.part = part, .last_use = now_, .order = ++added_};
}

void StateTree::release(StateKey key) {
  const auto found = nodes_.find(key);
  if (found != nodes_.end() && --found->second.holders == 0 && !is_state(found->second.part)) erase(found->second);
}

// A loop, since a branch has thousands of pages.
void StateTree::erase(const Node& node) {
  for (const Node* doomed = &node; doomed;) {
    const StatePart part = doomed->part;
    if (doomed->content) memory_bytes_ -= doomed->content->size();
    disk_bytes_ -= doomed->file_bytes;
    if (files_ && doomed->file_bytes > 0) files_->remove(part);
    if (is_state(part)) {
      --states_;
      if (--state_lengths_[part.length] == 0) state_lengths_.erase(part.length);
    }
    nodes_.erase(part.key);
    const auto parent = nodes_.find(part.parent);
    doomed = parent != nodes_.end() && --parent->second.holders == 0 ? &parent->second : nullptr;
  }
}

bool StateTree::any_on_branch(const Node& state, const std::function<bool(const Node&)>& test) const {
  for (auto node = nodes_.find(state.part.key); node != nodes_.end(); node = nodes_.find(node->second.part.parent)) {
    if (test(node->second)) return true;
  }
  return false;
}

// A state is worth the tokens that it saves, divided by the requests since its last use. So a long conversation
// outlives many short side requests, and an abandoned one still goes in the end.
bool StateTree::evict_cheapest(const std::function<bool(const Node&)>& helps) {
  const Node* cheapest = nullptr;
  const auto worth = [&](const Node& node) { return node.part.length / static_cast<double>(now_ - node.last_use + 1); };
  for (const auto& [key, node] : nodes_) {
    if (is_state(node.part) && node.holders == 0 && (!cheapest || worth(node) < worth(*cheapest)) &&
        any_on_branch(node, helps))
      cheapest = &node;
  }
  if (cheapest) erase(*cheapest);
  return cheapest != nullptr;
}

bool StateTree::make_disk_room(uint64_t bytes) {
  while (disk_bytes_ + bytes > limits_.disk_bytes) {
    if (!evict_cheapest([](const Node& part) { return part.file_bytes > 0; })) return false;
  }
  return true;
}

bool StateTree::write(Node& node) {
  if (!files_ || !node.content) return false;
  const uint64_t bytes = StateFiles::file_bytes(node.content->size());
  try {
    disk_works_ = bytes <= limits_.disk_bytes && make_disk_room(bytes);
    if (!disk_works_) return false;
    files_->write(node.part, *node.content);
    disk_bytes_ += node.file_bytes = bytes;
  } catch (const Error& error) {
    const std::string_view message = error.what();
    // The file's name differs each time; the cause follows it.
    const std::string cause(message.substr(message.rfind(": ") + 1));
    if (std::exchange(last_warning_, cause) != cause) limits_.warn(error.what());
    disk_works_ = false;
  }
  return disk_works_;
}

// Pages go first: a state on disk is useless without them, and many states are replaced before their turn comes.
StateTree::Node* StateTree::next_to_spill(bool or_written) {
  const auto rank = [](const Node& node) { return std::tuple(node.file_bytes == 0, is_state(node.part), node.order); };
  Node* best = nullptr;
  for (auto& [key, node] : nodes_) {
    const bool qualifies = node.content && (node.file_bytes > 0 ? or_written : files_ && disk_works_);
    if (qualifies && (!best || rank(node) < rank(*best))) best = &node;
  }
  return best;
}

}  // namespace sluice
