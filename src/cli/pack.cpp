#include "base/error.h"
#include "base/system.h"
#include "cli/progress.h"
#include "cli/quantize_options.h"
#include "cli/repair.h"
#include "cli/report.h"
#include "formats/packed.h"
#include "hub/model_name.h"

namespace sluice::cli {

int run_pack(const Arguments& arguments) {
  const FoundModel found = find_model(arguments.model);
  const std::unique_ptr<ModelSource> source = apply_quantize_options(open_model(found), arguments);
  const size_t bytes = packed_bytes(*source);
  const Stopwatch stopwatch;
  if (!arguments.dry_run) {
    PackOptions options = found.pack_options();
    options.provenance.options = recorded_options(arguments);
    options.threads = arguments.engine.threads;
    options.progress = show_progress("packing");
    catch_interrupt();
    write_packed(*source, arguments.out, options);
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
