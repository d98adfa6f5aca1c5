#include <fmt/format.h>
#include <fmt/ranges.h>

#include <charconv>
#include <cmath>
#include <sstream>

#include "base/error.h"
#include "base/os/system.h"
#include "base/ranking.h"
#include "cli/commands.h"
#include "cli/images.h"
#include "cli/prompt_input.h"
#include "cli/report.h"
#include "cli/start.h"
#include "engine/generation.h"

namespace sluice::cli {
namespace {

struct ScoreArguments : RunArguments {
  std::optional<std::string> ids_file, prompt_file, against;
  int top = 5;
  std::optional<int> prefill;
  std::vector<std::string> images;
};

constexpr const char* kTooLong = "the text has";

// What a named drafter made of the tokens up to a position on the decode path.
struct Draft {
  std::vector<int32_t> ids;
  std::vector<std::vector<Ranked>> top;  // For each token of a learned drafter.
};

using LogitsSink = FunctionRef<void(int position, std::span<const float> logits, const Draft& draft)>;

Draft make_draft(Engine& engine, const ScoreArguments& arguments, std::span<const int32_t> tokens) {
  Draft draft;
  Drafter* drafter = engine.drafter();
  if (!drafter || tokens.back() < 0) return draft;
  const Sequence* sequence = &engine.sequence();
  const int count = std::min(arguments.engine.draft_tokens.value_or(1), drafter->most_tokens(tokens));
  if (count == 0 || !engine.has_room_to_draft(*drafter, {&sequence, 1}, count)) return draft;
  const auto keep_top = [&](std::span<const float> logits) {
    draft.top.push_back(find_largest(logits, arguments.top));
  };
  draft.ids = engine.draft(*drafter, engine.sequence(), {sequence, tokens, count, keep_top});
  return draft;
}

std::vector<int32_t> parse_ids(const std::string& text, const std::string& path, int vocabulary) {
  std::istringstream words(text);
  std::vector<int32_t> ids;
  for (std::string word; words >> word;) {
    int32_t id = 0;
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), id);
    if (error != std::errc() || end != word.data() + word.size() || id < 0 || id >= vocabulary) {
      fail("{}: entry {} is '{:.40}', which is not a token id in the vocabulary of {}", path, ids.size() + 1, word,
           vocabulary);
    }
    ids.push_back(id);
  }
  return ids;
}

std::vector<int32_t> read_tokens(const ScoreArguments& arguments, const ModelSource& source) {
  const std::string path = arguments.ids_file.value_or(arguments.prompt_file.value_or(""));
  const std::string text = read_named_text(path, prompt_limit(arguments.engine));
  std::vector<int32_t> ids = arguments.ids_file ? parse_ids(text, path, source.config().vocabulary)
                                                : encode_document(Tokenizer::load(source.files()), text);
  if (ids.empty()) fail("{} is empty, so there is nothing to score", path);
  return ids;
}

void compute_logits(const ModelSource& source, const ScoreArguments& arguments, std::span<const int32_t> ids,
                    std::span<const Picture> pictures, LogitsSink sink) {
  const std::unique_ptr<Engine> engine =
      start_engine(source,
                   options_for(source.config(), without_automatic_drafts(arguments.engine), ids.size(), kTooLong),
                   arguments)
          .engine;
  const int prefill = std::min<int>(ids.size(), arguments.prefill.value_or(INT32_MAX));
  BatchEntry entry{
      .sequence = &engine->sequence(), .tokens = ids.first(prefill), .logit_rows = prefill, .pictures = pictures};
  Draft draft;
  Batch batch{.entries = {&entry, 1}, .on_logits = [&](const BatchEntry&, int position, std::span<const float> logits) {
                sink(position, logits, draft);
              }};
  RunMeter meter(*engine);
  engine->run(batch);
  meter.end_prefill(prefill);
  batch.path = Path::kDecode;
  for (const int32_t& id : ids.subspan(prefill)) {
    draft = make_draft(*engine, arguments, ids.first(&id - ids.data() + 1));
    entry = {.sequence = &engine->sequence(), .tokens = {&id, 1}, .pictures = pictures};
    engine->step(batch);
  }
  const int steps = static_cast<int>(ids.size()) - prefill;
  report("{}", describe_run(meter.finish(steps, steps)));
}

// The reference model runs first and its logits wait on disk, so that the two models never share the budget.
class ReferenceLogits {
 public:
  ReferenceLogits(const ScoreArguments& arguments, const std::string& name, int vocabulary,
                  std::span<const int32_t> ids)
      : file_(open_temporary_file(), std::fclose), reference_(vocabulary) {
    const std::unique_ptr<ModelSource> source = open_model(obtain(name, arguments.engine));
    if (source->config().vocabulary != vocabulary) {
      fail("{} has a vocabulary of {}, but {} has {}", name, source->config().vocabulary, arguments.model, vocabulary);
    }
    check(file_ != nullptr);
    ScoreArguments unchanged = arguments;
    unchanged.engine.experts_per_token.reset();
    unchanged.engine.yarn_factor.reset();
    unchanged.engine.kv_bits = EngineOptions().kv_bits;
    unchanged.engine.draft = DraftChoice::kOff;
    adjust_model(*source, unchanged.engine);
    compute_logits(*source, unchanged, ids, {}, [&](int, std::span<const float> logits, const Draft&) {
      check(std::fwrite(logits.data(), logits.size_bytes(), 1, file_.get()) == 1);
    });
    check(std::fseek(file_.get(), 0, SEEK_SET) == 0);
  }

  void add(std::span<const float> logits, double log_total) {
    check(std::fread(reference_.data(), logits.size_bytes(), 1, file_.get()) == 1);
    const double reference_log_total = log_sum_exp(reference_);
    for (size_t i = 0; i < logits.size(); ++i) {
      const double log_probability = reference_[i] - reference_log_total;
      divergence_ += std::exp(log_probability) * (log_probability - (logits[i] - log_total));
    }
    agreed_ += find_largest(logits, 1)[0].id == find_largest(reference_, 1)[0].id;
    ++positions_;
  }

  double kl_divergence() const { return divergence_ / positions_; }
  double top1_agreement() const { return static_cast<double>(agreed_) / positions_; }

 private:
  static void check(bool succeeded) {
    if (!succeeded) fail("cannot keep the reference logits in a temporary file: {}", last_system_error());
  }

  std::unique_ptr<FILE, int (*)(FILE*)> file_;
  std::vector<float> reference_;
  double divergence_ = 0;
  int agreed_ = 0;
  int positions_ = 0;
};

// Floats are printed in the shortest form that reads back exactly.
std::string top_fields(const std::vector<Ranked>& top) {
  std::string ids;
  std::string logits;
  for (const Ranked& entry : top) {
    ids += fmt::format("{}{}", ids.empty() ? "" : ", ", entry.id);
    logits += fmt::format("{}{}", logits.empty() ? "" : ", ", entry.value);
  }
  return fmt::format(R"("top_ids": [{}], "top_logits": [{}])", ids, logits);
}

std::string position_json(int position, const std::vector<Ranked>& top, const Draft& draft) {
  std::string drafted;
  for (size_t i = 0; i < draft.ids.size(); ++i)
    drafted += fmt::format(R"({}{{"id": {}, {}}})", i == 0 ? "" : ", ", draft.ids[i], top_fields(draft.top[i]));
  return fmt::format("{{\"position\": {}, {}{}}}\n", position, top_fields(top),
                     drafted.empty() ? "" : fmt::format(R"(, "draft": [{}])", drafted));
}

std::string position_text(int position, const std::vector<Ranked>& top, const Draft& draft) {
  std::string text = fmt::format("{:6}", position);
  for (const Ranked& entry : top) text += fmt::format("  {} {:.3f}", entry.id, entry.value);
  return text + (draft.ids.empty() ? "\n" : fmt::format("  draft {}\n", fmt::join(draft.ids, " ")));
}

int run_score(const ScoreArguments& arguments) {
  const std::unique_ptr<ModelSource> source = open_to_run(arguments);
  ImageReader image_reader(*source, arguments.image_tokens.value_or(kDefaultImageTokens));
  PromptImages images(*source, image_reader, arguments.images);
  std::vector<int32_t> ids = read_tokens(arguments, *source);
  std::vector<Picture> pictures;
  if (!arguments.images.empty()) pictures = images.place(ids, Tokenizer::load(source->files()), true);
  std::optional<ReferenceLogits> comparison;
  if (arguments.against) {
    // Refuses a budget that is too small now, not after the reference model has run.
    Placement::choose(*source,
                      options_for(source->config(), without_automatic_drafts(arguments.engine), ids.size(), kTooLong));
    comparison.emplace(arguments, *arguments.against, source->config().vocabulary, ids);
  }

  double surprise = 0;
  DraftCounts first_tokens;
  int predicted = 0;
  ScoreArguments with_images = arguments;
  with_images.engine = images.with_memory(arguments.engine);
  compute_logits(
      *source, with_images, ids, pictures, [&](int position, std::span<const float> logits, const Draft& draft) {
        const double log_total = log_sum_exp(logits);
        if (position + 1 < std::ssize(ids) && !picture_at(position + 1, pictures)) {
          surprise += log_total - logits[ids[position + 1]];
          ++predicted;
        }
        if (comparison) comparison->add(logits, log_total);
        if (!draft.ids.empty()) {
          ++first_tokens.drafted;
          first_tokens.accepted += draft.ids[0] == find_largest(logits, 1)[0].id;
        }
        print((arguments.json ? position_json : position_text)(position, find_largest(logits, arguments.top), draft));
      });

  // One token has no successor to be surprised by.
  Json summary{{"perplexity", predicted > 0 ? Json(std::exp(surprise / predicted)) : Json()}};
  if (comparison)
    summary.update({{"kl_divergence", comparison->kl_divergence()}, {"top1_agreement", comparison->top1_agreement()}});
  if (first_tokens.drafted > 0)
    summary["draft_agreement"] = static_cast<double>(first_tokens.accepted) / static_cast<double>(first_tokens.drafted);
  if (arguments.json) {
    print_json(summary);
  } else {
    for (const auto& [name, value] : summary.items()) print(fmt::format("{} {}\n", name, value.dump()));
  }
  return 0;
}

}  // namespace

Command score_command() {
  const auto arguments = std::make_shared<ScoreArguments>();
  Command command{"score", "Logits and perplexity of a given text", [arguments] {
                    open_given_drafter(*arguments);
                    return run_score(*arguments);
                  }};
  add_run_parameters(command, *arguments);
  command.add(text_option("--ids", arguments->ids_file, "FILE", "A file of token ids, separated by white space"))
      .excludes = {"--prompt-file"};
  command.add(text_option("--prompt-file", arguments->prompt_file, "FILE", "A file of text"));
  command.add(number_option("--top", arguments->top, 0, kMaxOptionTokens,
                            "Logits to print for each position; the default is 5"));
  command.add(number_option("--prefill", arguments->prefill, 0, kMaxOptionTokens,
                            "Tokens to send down the prompt path; the rest are decoded one at a time"));
  command
      .add(text_option("--against", arguments->against, "MODEL",
                       "A reference model, for KL divergence and top-1 agreement"))
      .excludes = {"--image"};
  add_images(command, arguments->images, "An image for the text's next image token");
  command.add(image_tokens_option(*arguments));
  command.check = [arguments](const std::vector<std::string>&) {
    if (!arguments->ids_file && !arguments->prompt_file) fail("--ids or --prompt-file is required");
  };
  return command;
}

}  // namespace sluice::cli
