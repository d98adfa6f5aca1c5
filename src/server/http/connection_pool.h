#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>
#include <optional>
#include <thread>

#include "base/function_ref.h"
#include "base/io/socket.h"
#include "base/stopwatch.h"

namespace sluice::server {

// Runs each connection on a thread of its own. At the limit, a new one takes the place of the one that has been
// idle for longest, so connections that send nothing cannot keep others out; without one, it waits. Running short of
// descriptors counts as the limit.
class ConnectionPool {
 public:
  using Work = std::function<void(Socket& socket, FunctionRef<void(bool)> set_busy)>;

  // `extra` counts the connections whose memory is paid for elsewhere, and which so come on top of the limit.
  ConnectionPool(Listener& listener, int limit, const std::atomic<int>& extra, Work work);
  // Gives the answers under way a moment to end, and then cuts them off.
  ~ConnectionPool();

  bool is_past_limit() const;

 private:
  struct Connection {
    std::optional<Socket> socket;   // Gone when the work has ended.
    std::optional<Stopwatch> idle;  // Nothing while it is busy.
    std::thread thread;
  };

  void accept_all();
  void admit(Socket socket);
  void run(Connection& connection, Socket& socket);
  bool make_room(std::unique_lock<std::mutex>& lock);
  // With the mutex held.
  void end_idlest(double least_seconds = 0);

  Listener& listener_;
  const size_t limit_;
  const std::atomic<int>& extra_;
  const Work work_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Connection> connections_;
  bool is_closing_ = false;
  std::thread acceptor_;
};

}  // namespace sluice::server
