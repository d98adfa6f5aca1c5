#include "base/error.h"
#include "base/io/text_file.h"
#include "base/os/system.h"
#include "chat/answer_parser.h"
#include "chat/attachments.h"
#include "chat/template_traits.h"
#include "cli/chat/answer_view.h"
#include "cli/commands.h"
#include "cli/documents.h"
#include "cli/images.h"
#include "cli/prompt_input.h"
#include "cli/report.h"
#include "cli/start.h"
#include "engine/generation.h"
#include "text/chat_template.h"

namespace sluice::cli {
namespace {

constexpr std::chrono::milliseconds kInterruptCheck{20};

struct GenerateArguments : RunArguments {
  std::optional<std::string> prompt, prompt_file, system;
  bool chat = false, no_think = false;
  std::optional<int> tokens;
  std::vector<std::string> stop, images, files;
};

std::string read_prompt(const GenerateArguments& arguments) {
  const TextLimit limit = prompt_limit(arguments.engine);
  if (arguments.prompt || arguments.prompt_file) {
    std::vector<std::string> other_files = arguments.images;
    other_files.insert(other_files.end(), arguments.files.begin(), arguments.files.end());
    return join_paragraphs(read_prompt_input(arguments.prompt_file, other_files, limit),
                           decode_text(arguments.prompt.value_or(""), "--prompt"));
  }
  if (standard_input_is_terminal()) report("Type the prompt, then Ctrl-D.\n");
  return read_standard_input(limit);
}

Json chat_variables(const GenerateArguments& arguments, Message question, const std::string& text) {
  Json variables{{"messages", Json::array()}, {"add_generation_prompt", true}};
  if (arguments.system)
    variables["messages"].push_back({{"role", "system"}, {"content", decode_text(*arguments.system, "--system")}});
  append_content(question, {.content = text, .images = std::vector<AttachedImage>(arguments.images.size())});
  Json parts = Json::array();
  for (int index = 0; const std::string_view piece : texts_around_images(question)) {
    if (index++ > 0) parts.push_back({{"type", "image"}});
    if (!piece.empty()) parts.push_back({{"type", "text"}, {"text", piece}});
  }
  variables["messages"].push_back(
      {{"role", "user"}, {"content", question.images.empty() ? Json(question.content) : parts}});
  if (arguments.no_think) variables["enable_thinking"] = false;
  return variables;
}

// A template that opens the reasoning itself leaves the model to write only the closing tag.
bool opens_reasoning(const std::vector<int32_t>& prompt, const Tokenizer& tokenizer, const Dialect& dialect) {
  return prompt.size() >= 2 && tokenizer.piece(prompt[prompt.size() - 2]) == dialect.reasoning.open &&
         tokenizer.piece(prompt.back()) == "\n";
}

// A template that is told not to think, or does not by default, writes an empty reasoning and a line break or two.
bool closes_reasoning(std::span<const int32_t> prompt, const Tokenizer& tokenizer, const Dialect& dialect) {
  return std::ranges::any_of(prompt.last(std::min<size_t>(3, prompt.size())), [&](int32_t token) {
    return token >= 0 && tokenizer.piece(token) == dialect.reasoning.close;
  });
}

// The one request of `generate`, from its prompt to its statistics.
class Generation {
 public:
  explicit Generation(const GenerateArguments& arguments) : arguments_(arguments) {
    ServiceSettings settings = service_settings(arguments);
    settings.engine.sequences = 1;
    settings.plan_only_request = [this](const OpenedModel& model, EngineOptions& options) { plan(model, options); };
    settings.start_engine = [this](const ModelSource& source, const EngineOptions& options) {
      StartedEngine started = start_engine(source, options, arguments_);
      engine_ = started.engine.get();
      load_seconds_ = started.load_seconds;
      return std::move(started.engine);
    };
    service_ = open_service(obtain(arguments.model, arguments.engine), std::move(settings));
  }

  int run() {
    catch_interrupt();
    RunMeter meter(*engine_);
    request_.on_token = [this, &meter](int32_t token, bool is_end) {
      if (drawn_tokens_++ == 0) meter.end_prefill(prompt().size());
      if (!is_end) ids_.push_back(token);
    };
    const std::optional<Ending> ending = read_answer();
    if (parser_) show(parser_->finish(!ending || ending == Ending::kLength));
    reasoning_.finish();
    if (drawn_tokens_ == 0) meter.end_prefill(ending ? prompt().size() : service_->status().work.prompt_tokens);
    RunStatistics statistics = meter.finish(ids_.size(), std::max(0, drawn_tokens_ - 1));
    const ServiceStatus status = service_->status();
    statistics.drafts.drafted = status.work.drafted_tokens;
    statistics.drafts.accepted = status.work.accepted_tokens;
    conclude(ending, statistics);
    return ending ? 0 : kExitFailure;
  }

 private:
  std::vector<int32_t>& prompt() { return std::get<std::vector<int32_t>>(request_.prompt); }

  void plan(const OpenedModel& model, EngineOptions& options) {
    images_.emplace(model.source, model.images, arguments_.images);
    request_.options = {
        .sampling = arguments_.sampling, .max_tokens = arguments_.tokens, .stop_strings = arguments_.stop};
    const Message documents = read_documents(arguments_.files, model.images.obstacle().empty());
    check_text_size(documents.content.size(), "the text of --file", prompt_limit(arguments_.engine));
    images_->add_scans(documents);
    const std::string text = read_prompt(arguments_);
    if (arguments_.chat) {
      encode_chat(documents, text, model);
    } else {
      request_.prompt = images_->encode_raw(documents, text, model.tokenizer);
    }
    request_.pictures = images_->place(prompt(), model.tokenizer, false);
    if (prompt().empty()) fail("the prompt is empty; give one with --prompt, --prompt-file or on standard input");
    options = options_for(model.source.config(), images_->with_memory(options), prompt().size(),
                          arguments_.files.empty() ? "the prompt has" : "with the documents of --file, the prompt has");
  }

  void encode_chat(const Message& documents, const std::string& text, const OpenedModel& model) {
    const ChatTemplate chat_template = ChatTemplate::load(model.source.files(), arguments_.chat_template);
    const Dialect& dialect = find_dialect(model.source.config().dialect);
    request_.prompt = chat_template.encode(chat_variables(arguments_, documents, text), model.tokenizer);
    request_.may_think =
        TemplateTraits(chat_template, dialect).can_think && !closes_reasoning(prompt(), model.tokenizer, dialect);
    if (arguments_.json || !request_.may_think) return;
    parser_.emplace(dialect, *dialect.call_formats.front(),
                    AnswerParser::Settings{.starts_in_reasoning = opens_reasoning(prompt(), model.tokenizer, dialect)});
  }

  // Nothing if Ctrl-C came first. The engine's thread has ended when this returns or throws.
  std::optional<Ending> read_answer() {
    const std::unique_ptr<Service, void (*)(Service*)> closer(service_.get(), [](Service* open) { open->close(); });
    const std::unique_ptr<Reply> reply = service_->start(request_);
    while (!was_interrupted()) {
      const std::optional<ReplyEvent> event = reply->next(kInterruptCheck);
      if (!event) continue;
      if (const auto* finished = std::get_if<Finished>(&*event)) return finished->ending;
      if (const auto* delta = std::get_if<TextDelta>(&*event)) {
        text_ += delta->text;
        if (parser_) show(parser_->push(delta->text));
        if (!parser_ && !arguments_.json) print_data(delta->text);
      }
    }
    return std::nullopt;
  }

  // The reasoning goes to standard error, as in a chat.
  void show(const std::vector<AnswerEvent>& events) {
    for (const AnswerEvent& event : events) {
      if (const auto* thought = std::get_if<ReasoningDelta>(&event)) reasoning_.show(thought->text);
      if (const auto* answer = std::get_if<TextDelta>(&event)) {
        reasoning_.finish();
        print_data(answer->text);
      }
    }
  }

  void conclude(std::optional<Ending> ending, const RunStatistics& statistics) const {
    if (arguments_.json) {
      Json json = run_json(statistics);
      json.update({{"load_seconds", load_seconds_},
                   {"text", text_},
                   {"ids", ids_},
                   {"finish_reason", !ending                     ? "cancelled"
                                     : ending == Ending::kLength ? "length"
                                                                 : "stop"}});
      if (!request_.pictures.empty()) json["image_seconds"] = images_->seconds();
      if (const Drafting& drafting = engine_->placement().drafting; drafting.learned || drafting.looks_up)
        json.update({{"drafted_tokens", statistics.drafts.drafted}, {"accepted_tokens", statistics.drafts.accepted}});
      print_json(json);
    } else {
      print("\n");
    }
    report("\n{}{}", images_->describe(), describe_run(statistics));
    if (ending == Ending::kLength && arguments_.tokens != std::ssize(ids_))
      report("The answer was cut off: the context of {} tokens is full.\n", service_->model().context);
    if (ending == Ending::kEndOfTurn && ids_.empty() && !arguments_.chat)
      report("The model had nothing to add to this text. To ask it a question, pass --chat.\n");
  }

  const GenerateArguments& arguments_;
  std::unique_ptr<Service> service_;
  const Engine* engine_ = nullptr;  // The service's.
  double load_seconds_ = 0;
  std::optional<PromptImages> images_;
  TextRequest request_;
  std::optional<AnswerParser> parser_;  // If the answer may begin with reasoning.
  ReasoningView reasoning_;
  std::string text_;
  std::vector<int32_t> ids_;  // Without the end token.
  int drawn_tokens_ = 0;
};

}  // namespace

Command generate_command() {
  const auto arguments = std::make_shared<GenerateArguments>();
  Command command{"generate", "One completion; reads standard input without a prompt", [arguments] {
                    open_given_drafter(*arguments);
                    return Generation(*arguments).run();
                  }};
  add_run_parameters(command, *arguments);
  command.add(text_option("--prompt", arguments->prompt, "TEXT", "The prompt; piped text goes before it"));
  command.add(text_option("--prompt-file", arguments->prompt_file, "FILE", kPromptFileHelp));
  add_images(command, arguments->images, "An image file for the prompt");
  add_files(command, arguments->files, "A PDF or a text file for the prompt");
  command.add(image_tokens_option(*arguments));
  command.add(flag_option("--chat", arguments->chat, "Apply the model's chat template"));
  command.add(chat_template_option(*arguments)).needs = {"--chat"};
  command.add(text_option("--system", arguments->system, "TEXT", "A system prompt")).needs = {"--chat"};
  command.add(flag_option("--no-think", arguments->no_think, "Ask the template for an answer without reasoning"))
      .needs = {"--chat"};
  command.add(number_option("--tokens", arguments->tokens, 0, kMaxOptionTokens,
                            "Most tokens to generate; the default is until it ends"));
  command.add_list("--stop", arguments->stop, "TEXT", "End before this text; may be repeated");
  command.check = [arguments](const std::vector<std::string>&) {
    if (std::ranges::count(arguments->stop, "") > 0) fail("--stop cannot be empty");
  };
  return command;
}

}  // namespace sluice::cli
