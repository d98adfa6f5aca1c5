#include "cli/welcome.h"

#include "base/encoding/ascii.h"
#include "base/io/console.h"
#include "cli/commands.h"
#include "hub/settings.h"
#include "store/others/other_stores.h"
#include "store/stored_models.h"
#include "store/suggestions.h"
#include "terminal/line_editor.h"
#include "terminal/output.h"

namespace sluice::cli {
namespace {

std::string describe_speed(std::optional<double> bytes_per_second) {
  return bytes_per_second ? fmt::format("{:.1f} GB/s", *bytes_per_second / 1e9) : "an unknown speed";
}

void print_suggestions(const std::vector<Suggestion>& suggestions) {
  if (suggestions.empty()) return print("That is too little memory or disk for any model but `sluice chat demo`.\n");
  size_t width = 0;
  for (const Suggestion& model : suggestions) width = std::max(width, model.name.size());
  print(fmt::format("These models suit it:\n\n     {:<{}}  {:>10}  {:>8}\n", "MODEL", width, "DOWNLOAD", "TOKENS/S"));
  for (int number = 0; const Suggestion& model : suggestions) {
    const std::optional<double> speed = model.tokens_per_second;
    print(fmt::format("  {}  {:<{}}  {:>10}  {:>8}  {}\n", ++number, model.name, width,
                      describe_size(model.download_bytes),
                      speed ? fmt::format("{:.{}f}", *speed, *speed < 10 ? 1 : 0) : "?", model.purpose));
  }
  print("\nThe speeds are the most that memory and disk allow. Few cores reach less, and a GPU more.\n");
}

void mention_other_models() {
  const auto count =
      std::ranges::count_if(list_other_models(), [](const OtherModel& model) { return find_obstacle(model).empty(); });
  if (count > 0)
    print(fmt::format("It can also run {} of the models that other programs hold here; see `sluice list`.\n", count));
}

// Empty for none.
std::string ask_which(const std::vector<Suggestion>& suggestions) {
  for (LineEditor editor;;) {
    const TypedLine line = editor.ask("\n", "Type a number to fetch that model, or press Enter to leave: ");
    const std::string answer = trimmed(line.text);
    if (line.end != TypedLine::End::kEnter || answer.empty()) return "";
    for (int number = 0; const Suggestion& model : suggestions) {
      if (answer == std::to_string(++number) || lowercase(answer) == model.name) return std::string(model.name);
    }
  }
}

}  // namespace

bool is_first_run() { return std::ranges::none_of(list_stored_models(), &StoredModel::complete); }

int welcome() {
  print("Sluice has no model yet. Measuring this machine...\n");
  std::error_code told_as_unknown;
  std::filesystem::create_directories(sluice_home(), told_as_unknown);
  const size_t budget = host_budget(std::nullopt, 0).bytes;
  const uint64_t free_disk = std::filesystem::space(sluice_home(), told_as_unknown).available;
  const MachineLimits limits = MachineLimits::measure(sluice_home());
  print(fmt::format("It can spare {} of memory, which it reads at {}. Its disk reads at {}{}.\n", describe_size(budget),
                    describe_speed(limits.memory), describe_speed(limits.disk),
                    told_as_unknown ? "" : fmt::format(" and has {} free", describe_size(free_disk))));
  const std::vector<Suggestion> suggestions = suggest_models(budget, free_disk, limits);
  print_suggestions(suggestions);
  mention_other_models();
  print("`sluice run MODEL` fetches a model and chats with it, and `sluice --help` lists all commands.\n");
  if (suggestions.empty() || !is_terminal(stdin) || !is_terminal(stdout)) return 0;

  const std::string chosen = ask_which(suggestions);
  if (chosen.empty()) return 0;
  const std::array words{"sluice", "pull", chosen.c_str()};
  const int status = run_program(words.size(), words.data());
  if (status == 0) print(fmt::format("To chat with it: sluice run {}\n", chosen));
  return status;
}

}  // namespace sluice::cli
