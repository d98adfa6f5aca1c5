#include "base/error.h"
#include "base/system.h"
#include "cli/quantize_options.h"
#include "cli/report.h"
#include "formats/packed.h"
#include "hub/model_name.h"

namespace sluice::cli {

int run_pack(const Arguments& arguments) {
  const FoundModel found = find_model(arguments.model);
  const auto [source, options] = prepare_pack(found, arguments, "packing");
  const size_t bytes = packed_bytes(*source);
  const Stopwatch stopwatch;
  if (!arguments.dry_run) {
    catch_interrupt();
    write_packed(*source, arguments.out, options);
  }
  if (arguments.json) {
    Json result{{"path", arguments.out}, {"bytes", bytes}, {"dry_run", arguments.dry_run}};
    result.update(conversion_json(*source));
    if (found.remote && !arguments.dry_run) result["unchecked_files"] = found.remote->totals().unchecked;
    print_json(result);
  } else if (arguments.dry_run) {
    print(fmt::format("{} would take {}\n", arguments.out, describe_size(bytes)));
  } else {
    print(fmt::format("packed {} into {} in {:.1f} s\n", describe_size(bytes), arguments.out, stopwatch.seconds()));
    print(describe_conversion(*source));
    if (found.remote) print(describe_hashes(found.remote->totals()));
  }
  return 0;
}

}  // namespace sluice::cli
