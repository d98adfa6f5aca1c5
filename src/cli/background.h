#pragma once

// The user's own background server. It listens on loopback, and wants a key that lies in a private folder.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/io/file_lock.h"
#include "cli/server_client.h"

namespace sluice::cli {

struct BackgroundServer {
  std::string url, api_key;
  int process = 0;
  std::vector<std::string> options;  // The names of those that it was started with.

  ServerClient client() const { return {url, api_key}; }
};

std::filesystem::path background_key_file();
std::filesystem::path background_log_file();

std::optional<BackgroundServer> find_background();
// Starts one unless one runs, and waits until it is ready.
BackgroundServer need_background();
// With these arguments of `sluice serve`. Fails if one runs. An empty key is replaced by a random one.
BackgroundServer start_background(const std::vector<std::string>& arguments, const std::string& api_key);
// Returns once it has ended.
void stop_background(const BackgroundServer& server);
// Does nothing if there is no such server or model.
void unload_from_background(const std::string& model);

// The server's own side. Clients trust its record only while this lives, since anyone may take a port that is free.
class BackgroundRole {
 public:
  // Whether this process was started by start_background().
  static bool is_assigned();
  BackgroundRole();
  BackgroundRole(const BackgroundRole&) = delete;
  BackgroundRole& operator=(const BackgroundRole&) = delete;
  ~BackgroundRole() { withdraw(); }

  static void announce(const BackgroundServer& server);
  // Before it stops listening.
  static void withdraw();
  static void keep_log_small();

 private:
  FileLock lock_;
};

}  // namespace sluice::cli
