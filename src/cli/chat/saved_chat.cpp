#include "cli/chat/saved_chat.h"

#include <fmt/format.h>

#include <algorithm>
#include <random>
#include <sstream>

#include "base/encoding/ascii.h"
#include "base/error.h"
#include "base/io/private_folder.h"
#include "cli/chat/chat_images.h"
#include "cli/chat/message_json.h"
#include "engine/reuse/cache_folder.h"
#include "hub/settings.h"
#include "terminal/output.h"
#include "terminal/screen_text.h"

namespace sluice::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFormat = "sluice-chat";
constexpr int kVersion = 1;

fs::path path_of(const std::string& id) { return chats_folder() / (id + ".jsonl"); }

fs::path images_folder(const std::string& id) { return chats_folder() / (id + ".images"); }

std::string fresh_id() {
  std::error_code unreadable;
  for (std::random_device random;;) {
    if (std::string id = fmt::format("{:08x}", random()); !fs::exists(path_of(id), unreadable)) return id;
  }
}

Json settings_json(const OptionTexts& settings) {
  Json json = Json::object();
  for (const auto& [name, text] : settings) json[Option{name}.key()] = text;
  return json;
}

OptionTexts settings_from(const Json& json) {
  OptionTexts settings;
  for (const auto& [key, value] : json.items()) {
    std::string name = "--" + key;
    std::ranges::replace(name, '_', '-');
    settings[name] = value.is_string() ? value.get<std::string>() : value.dump();
  }
  return settings;
}

Json partner_json(const ChatPartner& partner) {
  Json json = Json::object();
  if (!partner.url.empty()) json["url"] = partner.url;
  if (partner.url.empty() || !partner.model.empty()) json["model"] = partner.model;
  return json;
}

ChatPartner partner_from(const Json& json) { return {text_field(json, "model"), text_field(json, "url")}; }

std::vector<Message> cut_last_answer(std::vector<Message>& messages) {
  const auto first = std::ranges::find(messages.rbegin(), messages.rend(), Role::kUser, &Message::role).base();
  std::vector<Message> answer(first, messages.end());
  messages.erase(first, messages.end());
  return answer;
}

ChatRecord read_header(const std::string& line, const fs::path& path) {
  try {
    const Json header = parse_json(line, fmt::format("the first line of {}", path.string()));
    if (text_field(header, "format") == kFormat && header.at("version").is_number_integer()) {
      if (const Json& version = header["version"]; version != kVersion) {
        fail("{} has format version {}, and this Sluice reads version {}", path.string(), version.dump(), kVersion);
      }
      return {path, partner_from(header), settings_from(field(header, "settings", Json::object()))};
    }
  } catch (const Json::exception&) {
    // A field of the wrong type is as foreign as a missing one.
  }
  fail("{} is not a saved chat", path.string());
}

void apply_line(const std::string& line, ChatRecord& record) {
  const Json json = parse_json(line, "the line");
  if (json.contains("withdraw")) {
    if (!record.messages.empty() && record.messages.back().role == Role::kUser) record.messages.pop_back();
  } else if (json.contains("retry")) {
    cut_last_answer(record.messages);
  } else if (json.contains("settings")) {
    record.settings = settings_from(json["settings"]);
  } else if (json.contains("partner")) {
    record.partner = partner_from(json["partner"]);
  } else if (json.contains("chat_name")) {
    record.name = text_field(json, "chat_name");
  } else if (Message message = message_from(json); message.role == Role::kSystem) {
    record.system = std::move(message.content);
  } else {
    if (message.role == Role::kUser) record.typed.push_back(message.content);
    record.messages.push_back(std::move(message));
  }
}

bool has_messages(const fs::path& path) {
  try {
    return !read_chat(path).messages.empty();
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

fs::path chats_folder() { return sluice_home() / "chats"; }

std::vector<fs::path> chat_files() {
  std::vector<std::pair<fs::file_time_type, fs::path>> found;
  std::error_code missing;
  for (const fs::directory_entry& entry : fs::directory_iterator(chats_folder(), missing)) {
    // A full disk leaves empty files.
    if (lowercase(entry.path().extension()) == ".jsonl" && entry.is_regular_file(missing) && entry.file_size(missing)) {
      found.emplace_back(entry.last_write_time(missing), entry.path());
    }
  }
  std::ranges::sort(found, std::greater());
  std::vector<fs::path> paths;
  paths.reserve(found.size());
  for (auto& [time, path] : found) paths.push_back(std::move(path));
  return paths;
}

ChatRecord read_chat(const fs::path& path) {
  LoggedText file = read_line_log(path);
  std::istringstream lines(std::move(file.text));
  std::string line;
  std::getline(lines, line);
  ChatRecord record = read_header(line, path);
  record.was_utf16 = file.was_utf16;
  for (int number = 2; std::getline(lines, line); ++number) {
    try {
      if (!trimmed(line).empty()) apply_line(line, record);
    } catch (const Error&) {
      record.damaged_lines.push_back(number);
    } catch (const Json::exception&) {
      record.damaged_lines.push_back(number);
    }
  }
  return record;
}

fs::path find_chat(const std::string& id, const std::string& open_id) {
  const std::string wanted = lowercase(id);
  std::vector<fs::path> found = chat_files();
  if (wanted.empty() || wanted == "last") {
    const auto newest =
        std::ranges::find_if(found, [&](const fs::path& path) { return path.stem() != open_id && has_messages(path); });
    if (newest == found.end()) fail("there is no saved chat to resume in {}", chats_folder().string());
    return *newest;
  }
  for (const fs::path& path : found) {
    if (lowercase(path.stem()) == wanted) return path;
  }
  if (const std::optional<fs::path> named = find_named_chat(id)) return *named;
  std::erase_if(found, [&](const fs::path& path) { return !lowercase(path.stem()).starts_with(wanted); });
  if (found.size() == 1) return found[0];
  fail("{} with '{}'; `sluice chat --sessions` lists them",
       found.empty() ? "no saved chat's id starts" : "the ids of several saved chats start", excerpt(id, 40));
}

std::optional<fs::path> find_named_chat(const std::string& name) {
  for (const fs::path& path : chat_files()) {
    bool is_meant = false;
    describe_failure([&] { is_meant = lowercase(read_chat(path).name) == lowercase(name); });
    if (is_meant) return path;
  }
  return std::nullopt;
}

void delete_chat(const fs::path& path) {
  const LineLog file(path);
  if (!file.try_lock()) fail("the chat {} is open in another process", path.stem().string());
  std::error_code error;
  fs::remove_all(images_folder(path.stem()), error);
  if (!error) fs::remove(path, error);
  if (error) fail("cannot delete {}: {}", path.string(), error.message());
}

SavedChat::SavedChat(ChatPartner partner, OptionTexts settings, const std::string& system, bool is_kept)
    : id_(fresh_id()), partner_(std::move(partner)), settings_(std::move(settings)), is_kept_(is_kept) {
  Json header{{"format", kFormat}, {"version", kVersion}};
  header.update(partner_json(partner_));
  if (!settings_.empty()) header["settings"] = settings_json(settings_);
  unsaved_lines_ = json_line(header);
  set_system(system);
}

SavedChat SavedChat::resume(const fs::path& path, bool is_kept) {
  // The lock comes first, or the other chat could add a turn between the reading and its leaving.
  std::optional<LineLog> file;
  std::string obstacle;
  try {
    if (is_kept && !file.emplace(path).try_lock()) obstacle = "it is open in another chat";
  } catch (const Error& error) {
    obstacle = error.what();
  }
  ChatRecord record = read_chat(path);
  if (record.was_utf16) obstacle = "it was saved as UTF-16";
  if (const size_t count = record.damaged_lines.size()) {
    warn(fmt::format("{} of {} cannot be read and will be left out",
                     count == 1 ? fmt::format("line {}", record.damaged_lines[0]) : fmt::format("{} lines", count),
                     path.string()));
  }
  SavedChat chat(record.partner, record.settings, record.system, is_kept);
  chat.messages_ = std::move(record.messages);
  hold_newest_images(chat.messages_, images_folder(record.id()));
  if (!is_kept || obstacle.empty()) {
    chat.id_ = record.id();
    chat.name_ = record.name;
    chat.file_ = std::move(file);
    chat.unsaved_lines_.clear();
  } else {
    chat.write_all_messages();
    tell(fmt::format("Chat {} goes on as a copy, {}, since {}.", record.id(), chat.id_, obstacle));
  }
  return chat;
}

void SavedChat::set_system(const std::string& text) {
  if (text == system_) return;
  system_ = text;
  unsaved_lines_ += json_line(message_json({.role = Role::kSystem, .content = text}));
}

void SavedChat::set_settings(const OptionTexts& settings) {
  if (std::exchange(settings_, settings) != settings)
    unsaved_lines_ += json_line({{"settings", settings_json(settings)}});
}

void SavedChat::set_partner(const ChatPartner& partner) {
  partner_ = partner;
  unsaved_lines_ += json_line({{"partner", partner_json(partner)}});
}

void SavedChat::set_name(const std::string& name) {
  name_ = name;
  unsaved_lines_ += json_line({{"chat_name", name}});
}

bool SavedChat::save_changes() {
  has_news_ |= (file_ || !messages_.empty()) && !unsaved_lines_.empty();
  return save();
}

void SavedChat::keep() {
  if (is_kept_) return;
  SavedChat kept(partner_, settings_, system_, true);
  kept.messages_ = std::move(messages_);
  kept.write_all_messages();
  *this = std::move(kept);
}

void SavedChat::write_all_messages() {
  for (const Message& message : messages_) unsaved_lines_ += json_line(message_json(message));
}

std::vector<Message> SavedChat::take_back_answer() {
  std::vector<Message> answer = cut_last_answer(messages_);
  if (!answer.empty()) unsaved_lines_ += json_line({{"retry", true}});
  return answer;
}

void SavedChat::add(Message message) {
  unsaved_lines_ += json_line(message_json(message));
  messages_.push_back(std::move(message));
  if (!messages_.back().images.empty()) hold_newest_images(messages_, images_folder(id_));
  has_news_ = true;
  save();
}

void SavedChat::withdraw() {
  unsaved_lines_ += json_line({{"withdraw", true}});
  messages_.pop_back();
  has_news_ = true;
  save();
}

bool SavedChat::save() {
  if (!has_news_) return true;
  try {
    if (is_kept_) {
      make_way_in_cache(prefix_cache_folder(), path_of(id_), unsaved_lines_.size());
      create_private_folder(path_of(id_).parent_path());
      if (!file_) file_.emplace(path_of(id_)).lock();
      save_images(messages_, images_folder(id_));
      file_->append(unsaved_lines_);
    }
  } catch (const Error& error) {
    if (!std::exchange(has_warned_, true)) {
      warn(fmt::format("{}; the chat goes on, and will be saved as soon as that works again", error.what()));
    }
    return false;
  }
  if (std::exchange(has_warned_, false)) tell("The whole chat is saved again.");
  unsaved_lines_.clear();
  has_news_ = false;
  return true;
}

}  // namespace sluice::cli
