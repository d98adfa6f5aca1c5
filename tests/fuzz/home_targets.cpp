// Targets that read the files in a user's home: Sluice's own, and the stores of other programs.

#include <cstdlib>
#include <fstream>

#include "base/encoding/ascii.h"
#include "base/os/termination.h"
#include "cli/background.h"
#include "cli/chat/chat_settings.h"
#include "cli/chat/message_json.h"
#include "fuzz/archive.h"
#include "fuzz/targets.h"
#include "store/model_files.h"
#include "store/others/other_stores.h"

namespace sluice::fuzz {
namespace fs = std::filesystem;
namespace {

// Leads every variable that names a place into an empty folder.
class Home {
 public:
  Home() {
    fs::create_directories(path_);
    for (const char* name : {"HOME", "SLUICE_HOME", "XDG_CONFIG_HOME", "HF_HUB_CACHE", "OLLAMA_MODELS", "LLAMA_CACHE",
                             "SLUICE_LM_STUDIO_HOME"})
      setenv(name, (path_ / lowercase(name)).c_str(), 1);  // NOLINT(concurrency-mt-unsafe): there is one thread.
  }
  Home(const Home&) = delete;
  Home& operator=(const Home&) = delete;
  ~Home() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  const fs::path& path() const { return path_; }

 private:
  fs::path path_ = fs::temp_directory_path() / fmt::format("sluice-fuzz-{}", process_id());
};

fs::path write_input(const fs::path& file, std::string_view input) {
  fs::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << input;
  return file;
}

// For a setting that names a path, with which an input could have any file on this machine read.
bool has_word(std::string_view input, std::string_view word) {
  return lowercase(std::string(input)).find(word) != std::string::npos;
}

}  // namespace

void read_config(std::string_view input) {
  if (has_word(input, "template")) return;
  const Home home;
  write_input(Config::path(), input);
  ModelOptions options;
  set_options(configurable_options(options), Config::load().general_options());
}

// An archive, whose folders are named after the variables in lower case.
void list_stores(std::string_view input) {
  if (has_word(input, "downloadsfolder")) return;
  const Home home;
  Archive(input).extract(home.path());
  for (const OtherModel& model : list_other_models()) {
    describe_failure([&] { bytes_of(model.location); });
    describe_failure([&] { find_other_model(model.name); });
  }
}

void read_saved_chat(std::string_view input) {
  if (has_word(input, "template")) return;
  const Home home;
  const cli::ChatRecord record = cli::read_chat(write_input(home.path() / "chat.jsonl", input));
  for (const Message& message : record.messages) {
    cli::json_line(cli::message_json(message));
    cli::json_line(cli::request_message_json(message));
  }
  cli::describe_settings(record.settings);
  cli::TurnSettings turn;
  cli::apply_settings(record.settings, turn);
}

// Nothing is sent to the address in it.
void read_server_record(std::string_view input) {
  const Home home;
  const fs::path folder = write_input(cli::background_key_file(), "key").parent_path();
  write_input(folder / "server.json", input);
  const FileLock running(folder / "running.lock");
  if (const std::optional<cli::BackgroundServer> server = cli::find_background()) server->client();
}

}  // namespace sluice::fuzz
