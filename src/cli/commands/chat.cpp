#include <fmt/ranges.h>

#include "base/encoding/ascii.h"
#include "base/io/console.h"
#include "base/io/text_file.h"
#include "base/os/system.h"
#include "cli/chat/chat_images.h"
#include "cli/chat/chat_list.h"
#include "cli/chat/chat_settings.h"
#include "cli/chat/line_history.h"
#include "cli/chat/session.h"
#include "cli/commands.h"
#include "cli/documents.h"
#include "cli/prompt_input.h"
#include "cli/report.h"
#include "cli/server_client.h"

namespace sluice::cli {
namespace {

struct ChatArguments : RunArguments {
  std::vector<std::string> prompts, images, files;
  std::optional<std::string> url, api_key, system, system_file, prompt_file, resume;
  bool list_sessions = false, no_save = false, no_think = false, hide_thinking = false, shell = false;
  std::optional<int> tokens;
  bool is_run = false;  // The command is `run`.
  bool has_local_options = false;
};

// The first word is a model only without --url, and the word after --resume need not be an id.
void sort_chat_words(const std::vector<std::string>& given, ChatArguments& arguments) {
  std::vector<std::string>& words = arguments.prompts;
  if (std::ranges::count(given, "MODEL") > 0) words.insert(words.begin(), std::exchange(arguments.model, ""));
  const auto is_sentence = [](const std::string& word) { return word.find_first_of(" \n") != std::string::npos; };
  if (arguments.resume && !arguments.resume->empty()) {
    const auto words_before = std::count_if(given.begin(), std::ranges::find(given, "--resume"),
                                            [](const std::string& name) { return !name.starts_with('-'); });
    const std::string id = lowercase(*arguments.resume);
    const bool may_be_model =
        !arguments.url && words_before == 0 && id != "last" && !is_hex(id, id.size()) && !find_named_chat(id);
    if (may_be_model || is_sentence(id))
      words.insert(words.begin() + words_before, std::exchange(*arguments.resume, ""));
  }
  std::error_code no_path;
  const bool starts_with_prompt =
      arguments.url || words.empty() ||
      (arguments.resume && is_sentence(words[0]) && !std::filesystem::exists(words[0], no_path));
  if (!starts_with_prompt) {
    arguments.model = words[0];
    words.erase(words.begin());
  }
  if (std::ranges::any_of(words, [](const std::string& word) { return trimmed(word).empty(); })) {
    fail("a prompt is empty");
  }
}

std::optional<std::string> system_prompt(const ChatArguments& arguments) {
  if (arguments.system) return decode_text(*arguments.system, "--system");
  if (!arguments.system_file) return std::nullopt;
  std::string text = read_text_file(*arguments.system_file, {kMaxMessageBytes, "a system prompt"});
  std::erase(text, '\r');
  return trimmed(text);
}

// Without a prompt or a file, `chat` finds its turns on standard input instead.
std::string read_first_input(const ChatArguments& arguments) {
  const bool is_one_prompt = arguments.is_run && !standard_input_is_terminal();
  if (arguments.prompts.empty() && !arguments.prompt_file && !is_one_prompt) return "";
  std::vector<std::string> other_files = arguments.images;
  other_files.insert(other_files.end(), arguments.files.begin(), arguments.files.end());
  if (arguments.system_file) other_files.push_back(*arguments.system_file);
  const std::optional<std::string> file =
      arguments.prompts.empty() ? arguments.prompt_file.value_or("-") : arguments.prompt_file;
  std::string text = read_prompt_input(file, other_files, {kMaxMessageBytes, "a message"});
  if (arguments.prompts.empty() && trimmed(text).empty()) fail("the prompt is empty");
  return text;
}

// Empty for a resumed chat that names none.
ChatPartner partner_of(const ChatArguments& arguments) {
  if (arguments.url) return {.url = ServerClient(*arguments.url, arguments.api_key).url()};
  if (arguments.resume && arguments.model.empty()) return {};
  const std::string model = resolve_model(arguments.model, Config::load());
  if (model.empty()) {
    throw UsageError(fmt::format("MODEL {}is required, unless {} names a default one",
                                 arguments.is_run ? "" : "or --url ", Config::path().string()));
  }
  return {.model = lasting_name(model)};
}

void check_for_terminal() {
  try {
    const Console console;
  } catch (const Error&) {
    fail("--shell asks before each command, and there is no terminal to ask on");
  }
}

int run_chat(const ChatArguments& arguments) {
  remove_history_files();
  if (arguments.list_sessions) {
    arguments.json ? print_json(chats_json()) : print(chats_table());
    return 0;
  }
  // Whatever can be refused is refused before the model loads.
  const ChatPartner partner = partner_of(arguments);
  std::vector<std::string> prompts = arguments.prompts;
  for (std::string& prompt : prompts) prompt = decode_text(prompt, "a prompt");
  if (arguments.shell) check_for_terminal();
  const std::string input = read_first_input(arguments);
  std::vector<AttachedImage> images(arguments.images.size());
  std::ranges::transform(arguments.images, images.begin(), attach_image);
  std::ranges::transform(arguments.files, std::inserter(images, images.begin()), attach_document);
  ChatDefaults defaults{partner, chat_settings_of(arguments.given), system_prompt(arguments), !arguments.no_save};
  SavedChat chat = arguments.resume ? SavedChat::resume(find_chat(*arguments.resume), defaults.is_kept)
                                    : SavedChat(defaults.partner, defaults.settings, "", defaults.is_kept);
  if (partner.model.empty() && partner.url.empty()) defaults.partner = chat.partner();

  std::optional<LineEditor> editor;
  Session session(std::move(chat), std::move(defaults),
                  Connector({.arguments = arguments,
                             .api_key = arguments.api_key,
                             .starts_background = arguments.is_run,
                             .needs_own_process = arguments.has_local_options,
                             .leaves_no_trace = arguments.no_save}),
                  {.json = arguments.json});
  session.answerer();
  catch_console_signals();
  const bool is_interactive = prompts.empty() && input.empty() && standard_input_is_terminal();
  if (is_interactive || arguments.shell) editor.emplace();
  if (arguments.shell) session.offer_shell(*editor);
  for (AttachedImage& image : images) session.attach(std::move(image));
  if (is_interactive) {
    session.run_on_terminal(*editor);
  } else {
    session.run_script(prompts, input);
  }
  session.finish();
  return 0;
}

// Those that `chat` and `run` share.
void add_chat_options(Command& command, ChatArguments& arguments) {
  command.add(text_option("--prompt-file", arguments.prompt_file, "FILE", kPromptFileHelp));
  command.add(text_option("--system", arguments.system, "TEXT", "A system prompt")).excludes = {"--system-file"};
  command.add(text_option("--system-file", arguments.system_file, "FILE", "A file that holds it"));
  add_images(command, arguments.images, "An image for the first message");
  add_files(command, arguments.files, "A PDF or a text file for the first message");
  command.add(flag_option("--no-think", arguments.no_think, "Answer without reasoning"));
  command.add(flag_option("--hide-thinking", arguments.hide_thinking, "Reason, but do not show it"));
  command.add(flag_option("--shell", arguments.shell, "Let the model run commands; asks before each"));
  command.add(flag_option("--json", arguments.json, "A line of JSON for each answer"));
  command.add(tokens_option(arguments.tokens));
  command.add(sampling_options(arguments));
  command.add(thinking_budget_option(arguments));
}

// With any of these, the model is loaded in this process and not in the background server. Returns their names.
std::vector<std::string> add_loading_options(Command& command, ChatArguments& arguments,
                                             const std::vector<std::string>& excluded) {
  const size_t first = command.parameters.size();
  add_verbose(command, arguments);
  command.add({image_tokens_option(arguments), chat_template_option(arguments)});
  command.add(prefix_cache_options(arguments));
  command.add(engine_options(arguments));
  std::vector<std::string> names;
  for (Parameter& added : std::span(command.parameters).subspan(first)) {
    added.excludes = excluded;
    names.push_back(added.name);
  }
  return names;
}

void note_given(ChatArguments& arguments, const Given& given, const std::vector<std::string>& loading_options) {
  arguments.given = given;
  arguments.has_local_options =
      std::ranges::any_of(loading_options, [&](const std::string& name) { return given.has(name); });
}

}  // namespace

Command run_command() {
  const auto arguments = std::make_shared<ChatArguments>();
  arguments->is_run = true;
  Command command{"run", "A chat or one answer, from a background server that keeps the model loaded",
                  [arguments] { return run_chat(*arguments); }};
  command.add(text_option("MODEL", arguments->model, "TEXT", kModelHelp));
  command.add_list("PROMPT", arguments->prompts, "TEXT",
                   "The words of one message, which piped text joins; without any, a chat");
  add_chat_options(command, *arguments);
  command.footer =
      "With an option such as --memory, the model is loaded for this chat alone. For the background server, put it in "
      "the config file.";
  command.prepare = [arguments, loading = add_loading_options(command, *arguments, {})](const Command&,
                                                                                        const Given& given) {
    note_given(*arguments, given, loading);
    std::vector<std::string>& words = arguments->prompts;
    if (!words.empty()) words = {fmt::format("{}", fmt::join(words, " "))};
    if (!words.empty() && trimmed(words[0]).empty()) throw UsageError("the prompt is empty");
  };
  return command;
}

Command chat_command() {
  const auto arguments = std::make_shared<ChatArguments>();
  Command command{"chat", "A conversation: scripted with prompts, interactive without",
                  [arguments] { return run_chat(*arguments); }};
  command.add(text_option("MODEL", arguments->model, "TEXT",
                          "As for generate; left out with --url, and optional with --resume"));
  command.add_list("PROMPT", arguments->prompts, "TEXT", "The user's turns; without any, the lines of standard input");
  command.add(text_option("--url", arguments->url, "URL", "Talk to this server instead"));
  command.add(text_option("--api-key", arguments->api_key, "KEY", "The server's key; the default is SLUICE_API_KEY"));
  command.add(text_option("--resume", arguments->resume, "[ID]", "Go on with a saved chat; the default is the last"));
  command.add(flag_option("--sessions", arguments->list_sessions, "List the saved chats"));
  command.add(flag_option("--no-save", arguments->no_save, "Write nothing of this chat to the disk"));
  add_chat_options(command, *arguments);
  command.check = [arguments](const std::vector<std::string>& given) { sort_chat_words(given, *arguments); };
  command.prepare = [arguments, loading = add_loading_options(command, *arguments, {"--url"})](
                        const Command&, const Given& given) { note_given(*arguments, given, loading); };
  return command;
}

}  // namespace sluice::cli
