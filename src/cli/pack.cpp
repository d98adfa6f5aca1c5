#include "base/error.h"
#include "base/system.h"
#include "cli/quantize_options.h"
#include "cli/report.h"
#include "formats/packed.h"
#include "hub/model_name.h"

namespace sluice::cli {

int run_pack(const Arguments& arguments) {
  const std::unique_ptr<ModelSource> source =
      apply_quantize_options(open_model(find_model(arguments.model)), arguments);
  const size_t bytes = packed_bytes(*source);
  const Stopwatch stopwatch;
  if (!arguments.dry_run) {
    // A folder's own name only: the same source packs to the same bytes wherever it lies.
    const std::string origin = std::filesystem::is_directory(arguments.model)
                                   ? std::filesystem::canonical(arguments.model).filename().string()
                                   : arguments.model;
    const bool shows_progress = standard_error_is_terminal();
    catch_interrupt();
    write_packed(*source, arguments.out, origin, [&](size_t written) {
      if (was_interrupted()) fail("packing was interrupted; nothing was written");
      if (shows_progress) fmt::print(stderr, "\rpacking {:3}%{}", 100 * written / bytes, written == bytes ? "\n" : "");
    });
  }
  if (arguments.json) {
    Json result{{"path", arguments.out}, {"bytes", bytes}, {"dry_run", arguments.dry_run}};
    result.update(conversion_json(*source));
    print_json(result);
  } else if (arguments.dry_run) {
    print(fmt::format("{} would take {}\n", arguments.out, describe_size(bytes)));
  } else {
    print(fmt::format("packed {} into {} in {:.1f} s\n", describe_size(bytes), arguments.out, stopwatch.seconds()));
    print(describe_conversion(*source));
  }
  return 0;
}

}  // namespace sluice::cli
