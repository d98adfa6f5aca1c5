#include "cli/background.h"

#include <random>
#include <thread>

#include "base/encoding/ascii.h"
#include "base/io/file.h"
#include "base/io/line_log.h"
#include "base/io/private_folder.h"
#include "base/io/text_file.h"
#include "base/os/daemon.h"
#include "base/os/system.h"
#include "hub/settings.h"

namespace sluice::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kRoleVariable = "SLUICE_IS_BACKGROUND_SERVER";
constexpr std::chrono::milliseconds kServerLook{10};
constexpr uintmax_t kMaxLogBytes = 4 * kMiB;

fs::path server_folder() { return sluice_home() / "server"; }
fs::path record_file() { return server_folder() / "server.json"; }
fs::path running_lock() { return server_folder() / "running.lock"; }

std::string random_key() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

[[noreturn]] void fail_with_log() {
  const std::string log = trimmed(read_line_log(background_log_file()).text);
  constexpr std::string_view kPrefix = "sluice: ";
  const size_t error = log.rfind(kPrefix);
  fail("the background server did not start: {}",
       error == std::string::npos ? log : log.substr(error + kPrefix.size()));
}

// One that is starting or ending holds the lock, and has no record.
std::optional<BackgroundServer> await_background() {
  for (; FileLock::is_held(running_lock()); std::this_thread::sleep_for(kServerLook)) {
    if (std::optional<BackgroundServer> server = find_background()) return server;
  }
  return std::nullopt;
}

// Commands that come at once start one server between them.
FileLock lock_starting() {
  create_private_folder(server_folder());
  return FileLock(server_folder() / "starting.lock");
}

BackgroundServer spawn_background(std::vector<std::string> arguments, const std::string& api_key) {
  BackgroundRole::withdraw();  // What a killed one has left.
  arguments.insert(arguments.begin(), "serve");
  const std::vector<std::string> variables{kRoleVariable + std::string("=1"),
                                           "SLUICE_API_KEY=" + (api_key.empty() ? random_key() : api_key)};
  for (const int process = start_daemon(arguments, variables, background_log_file()); !has_daemon_ended(process);
       std::this_thread::sleep_for(kServerLook)) {
    if (std::optional<BackgroundServer> server = find_background()) return *server;
  }
  fail_with_log();
}

}  // namespace

fs::path background_key_file() { return server_folder() / "key"; }

fs::path background_log_file() { return server_folder() / "log"; }

std::optional<BackgroundServer> find_background() try {
  if (!FileLock::is_held(running_lock())) return std::nullopt;
  const Json record = parse_json(read_text_file(record_file()), record_file().string());
  if (!record.at("pid").is_number_integer()) return std::nullopt;
  return BackgroundServer{record.at("url"), read_text_file(background_key_file()), record.at("pid"),
                          record.at("options")};
} catch (const std::exception&) {  // It is starting or ending.
  return std::nullopt;
}

BackgroundServer need_background() {
  if (std::optional<BackgroundServer> server = find_background()) return *server;
  const FileLock starting = lock_starting();
  const std::optional<BackgroundServer> server = await_background();
  return server ? *server : spawn_background({"--port", "0"}, "");
}

BackgroundServer start_background(const std::vector<std::string>& arguments, const std::string& api_key) {
  const FileLock starting = lock_starting();
  if (const std::optional<BackgroundServer> server = await_background())
    fail("a background server already runs at {}; `sluice stop` ends it", server->url);
  return spawn_background(arguments, api_key);
}

void stop_background(const BackgroundServer& server) {
  ask_to_end(server.process);
  for (; FileLock::is_held(running_lock()); std::this_thread::sleep_for(kServerLook)) {
    if (const std::optional<BackgroundServer> next = find_background(); next && next->process != server.process) return;
  }
}

void unload_from_background(const std::string& model) {
  const std::optional<BackgroundServer> server = find_background();
  try {
    if (server) server->client().post("/api/generate", {{"model", model}, {"keep_alive", 0}});
  } catch (const ServerError&) {
    // It does not offer that model.
  }
}

bool BackgroundRole::is_assigned() { return !environment(kRoleVariable).empty(); }

BackgroundRole::BackgroundRole() : lock_(running_lock()) { close_inherited_descriptors(); }

void BackgroundRole::announce(const BackgroundServer& server) {
  replace_file(background_key_file(), server.api_key);
  fs::permissions(background_key_file(), fs::perms::owner_read | fs::perms::owner_write);
  replace_file(record_file(), json_text({{"url", server.url}, {"pid", server.process}, {"options", server.options}}));
}

void BackgroundRole::withdraw() {
  std::error_code missing;
  for (const fs::path& file : {record_file(), background_key_file()}) fs::remove(file, missing);
}

void BackgroundRole::keep_log_small() {
  std::error_code gone;
  if (fs::file_size(background_log_file(), gone) > kMaxLogBytes) fs::resize_file(background_log_file(), 0, gone);
}

}  // namespace sluice::cli
