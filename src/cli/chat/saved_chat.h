#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/io/line_log.h"
#include "chat/conversation.h"
#include "store/config.h"

namespace sluice::cli {

// Who answers in a chat. With a server's address, no model means its default one.
struct ChatPartner {
  std::string model;
  std::string url;
};

// A chat file as it was read. docs/chat.md has the format.
struct ChatRecord {
  std::filesystem::path path;
  ChatPartner partner;
  OptionTexts settings;
  std::string name;  // Empty unless the user gave it one.
  std::string system;
  std::vector<Message> messages;   // Without the system prompt.
  std::vector<std::string> typed;  // The texts of the user's messages, withdrawn ones too.
  std::vector<int> damaged_lines;
  bool was_utf16 = false;

  std::string id() const { return path.stem().string(); }
};

std::filesystem::path chats_folder();
// Newest first.
std::vector<std::filesystem::path> chat_files();
ChatRecord read_chat(const std::filesystem::path& path);
// By its name, its id or the start of that. "last" and "" name the newest that has a message, other than `open_id`.
std::filesystem::path find_chat(const std::string& id, const std::string& open_id = "");

std::optional<std::filesystem::path> find_named_chat(const std::string& name);
// With its images. Fails if another process has it open.
void delete_chat(const std::filesystem::path& path);

// A conversation that is written down as it grows. If the disk refuses, it warns, and tries again with each change.
class SavedChat {
 public:
  // The file appears with the first message. With `is_kept` false, it never does.
  SavedChat(ChatPartner partner, OptionTexts settings, const std::string& system, bool is_kept);
  // Goes on in a copy if the file is in use by another chat, or cannot be added to.
  static SavedChat resume(const std::filesystem::path& path, bool is_kept);

  const std::string& id() const { return id_; }
  const ChatPartner& partner() const { return partner_; }
  const OptionTexts& settings() const { return settings_; }
  const std::string& name() const { return name_; }
  const std::string& system() const { return system_; }
  const std::vector<Message>& messages() const { return messages_; }
  bool has_file() const { return file_.has_value(); }

  // These reach the file with the next message, or with save_changes().
  void set_system(const std::string& text);
  void set_settings(const OptionTexts& settings);
  void set_partner(const ChatPartner& partner);
  void set_name(const std::string& name);
  // Unless the chat is still empty.
  bool save_changes();
  // From now on it is saved, under a new id if it was not before.
  void keep();

  void add(Message message);
  // Takes the last message out of the conversation. Its text stays in the file.
  void withdraw();
  // The same for all that follows the user's last message, which it returns.
  std::vector<Message> take_back_answer();
  // Whether nothing is left that should be on the disk and is not.
  bool save();

 private:
  void write_all_messages();

  std::string id_;
  ChatPartner partner_;
  OptionTexts settings_;
  std::string name_;
  std::string system_;
  std::vector<Message> messages_;
  bool is_kept_;
  std::optional<LineLog> file_;
  std::string unsaved_lines_;
  bool has_news_ = false;
  bool has_warned_ = false;
};

}  // namespace sluice::cli
