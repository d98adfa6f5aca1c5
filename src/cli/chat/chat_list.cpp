#include "cli/chat/chat_list.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <ctime>

#include "base/error.h"
#include "cli/chat/saved_chat.h"
#include "terminal/output.h"
#include "terminal/screen_text.h"

namespace sluice::cli {
namespace {

constexpr int kTitleColumns = 44;

std::time_t changed_at(const std::filesystem::path& path) {
  std::error_code gone;
  const auto time = std::chrono::file_clock::to_sys(std::filesystem::last_write_time(path, gone));
  return std::chrono::duration_cast<std::chrono::seconds>(time.time_since_epoch()).count();
}

void list_chats(Json& chats, std::string& table) {
  for (const std::filesystem::path& path : chat_files()) {
    try {
      const ChatRecord chat = read_chat(path);
      if (chat.messages.empty()) continue;
      const auto turns = std::ranges::count(chat.messages, Role::kUser, &Message::role);
      const std::string title = excerpt(chat.messages[0].content, kTitleColumns);
      const std::time_t time = changed_at(path);
      std::tm local{};
      localtime_r(&time, &local);
      table += fmt::format("{:8}  {:%F %R}  {:5}  {}\n", harmless(chat.id()), local, turns,
                           chat.name.empty() ? title : fmt::format("[{}] {}", printable(chat.name), title));
      chats.push_back({{"id", chat.id()},
                       {"updated", fmt::format("{:%FT%TZ}", fmt::gmtime(time))},
                       {"turns", turns},
                       {"title", title}});
      for (const auto& [key, text] :
           {std::pair{"model", chat.partner.model}, {"url", chat.partner.url}, {"name", chat.name}}) {
        if (!text.empty()) chats.back()[key] = text;
      }
    } catch (const Error& error) {
      warn(error.what());
    }
  }
}

}  // namespace

Json chats_json() {
  Json chats = Json::array();
  std::string table;
  list_chats(chats, table);
  return {{"sessions", chats}};
}

std::string chats_table() {
  Json chats;
  std::string table;
  list_chats(chats, table);
  if (table.empty()) tell("There are no saved chats.");
  return table.empty() ? "" : fmt::format("{:8}  {:16}  TURNS  FIRST MESSAGE\n{}", "ID", "UPDATED", table);
}

}  // namespace sluice::cli
