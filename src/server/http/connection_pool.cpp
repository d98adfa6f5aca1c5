#include "server/http/connection_pool.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/encoding/harmless.h"
#include "base/os/descriptor_limit.h"

namespace sluice::server {
namespace {

constexpr std::chrono::seconds kGrace{2};
// Connections leave these to the prefix cache and the temporary files, unless they are as few as this.
constexpr int kSpareDescriptors = 12;
constexpr size_t kFewestConnections = 4;
constexpr int kExtraDescriptors = 1024;
// A client may open hundreds of connections before it sends its first request.
constexpr double kLeastIdleSeconds = 1;
constexpr std::chrono::milliseconds kRoomLook{10};

}  // namespace

ConnectionPool::ConnectionPool(Listener& listener, int limit, const std::atomic<int>& extra, Work work)
    : listener_(listener), limit_(limit), extra_(extra), work_(std::move(work)), acceptor_([this] { accept_all(); }) {}

ConnectionPool::~ConnectionPool() {
  listener_.close();
  std::unique_lock lock(mutex_);
  is_closing_ = true;
  lock.unlock();
  acceptor_.join();
  lock.lock();
  changed_.wait_for(lock, kGrace, [this] {
    return std::ranges::all_of(connections_, [](const Connection& each) { return each.idle || !each.socket; });
  });
  for (Connection& connection : connections_) {
    if (connection.socket) connection.socket->end_both_ways();
  }
  lock.unlock();
  for (Connection& connection : connections_) connection.thread.join();
}

bool ConnectionPool::is_past_limit() const {
  const std::lock_guard lock(mutex_);
  return connections_.size() > limit_;
}

void ConnectionPool::accept_all() {
  allow_more_descriptors(static_cast<int>(limit_) + kExtraDescriptors);
  const auto on_shortage = [this] {
    const std::lock_guard lock(mutex_);
    end_idlest();
  };
  while (std::optional<Socket> socket = listener_.accept(on_shortage)) admit(std::move(*socket));
}

void ConnectionPool::admit(Socket socket) {
  std::unique_lock lock(mutex_);
  if (!make_room(lock)) return;
  Connection& connection = connections_.emplace_back();
  connection.idle.emplace();
  Socket& kept = connection.socket.emplace(std::move(socket));
  try {
    connection.thread = std::thread([this, &connection, &kept] { run(connection, kept); });
  } catch (const std::system_error& error) {
    connections_.pop_back();
    end_idlest();  // So that the client's next try finds a thread.
    fmt::print(stderr, "sluice: no thread could be started for a connection: {}\n", printable(error.what()));
  }
}

bool ConnectionPool::make_room(std::unique_lock<std::mutex>& lock) {
  const auto forget_ended = [this] {
    connections_.remove_if([](Connection& each) {
      if (!each.socket) each.thread.join();
      return !each.socket;
    });
    return connections_.size();
  };
  for (; !is_closing_; changed_.wait_for(lock, kRoomLook)) {
    const size_t count = forget_ended();
    if (count < limit_ + extra_ && (count < kFewestConnections || has_free_descriptors(kSpareDescriptors))) return true;
    end_idlest(kLeastIdleSeconds);
  }
  return false;
}

void ConnectionPool::end_idlest(double least_seconds) {
  Socket* idlest = nullptr;
  double longest = least_seconds;
  for (Connection& each : connections_) {
    if (!each.socket || !each.idle || each.idle->seconds() <= longest) continue;
    longest = each.idle->seconds();
    idlest = &*each.socket;
  }
  if (idlest) idlest->end_both_ways();
}

void ConnectionPool::run(Connection& connection, Socket& socket) {
  try {
    work_(socket, [&](bool busy) {
      const std::lock_guard lock(mutex_);
      connection.idle = busy ? std::nullopt : std::optional(Stopwatch());
      changed_.notify_all();
    });
  } catch (const std::exception& error) {
    fmt::print(stderr, "sluice: a connection failed: {}\n", printable(error.what()));
  }
  const std::lock_guard lock(mutex_);
  connection.socket.reset();
  changed_.notify_all();
}

}  // namespace sluice::server
