#include "cli/start_service.h"

#include "cli/pull.h"
#include "cli/start.h"
#include "hub/settings.h"
#include "service/model_service.h"

namespace sluice::cli {
namespace {

constexpr int kDefaultParallel = 4;
constexpr int kDefaultQueueLength = 32;
constexpr uint64_t kDefaultCacheDiskBytes = 10 * kGiB;

// Clients need not learn where a model lies on the disk.
std::string default_name(const std::string& model) {
  std::error_code missing;
  const std::filesystem::path path = std::filesystem::canonical(model, missing);
  return missing ? model : path.filename().string();
}

}  // namespace

std::unique_ptr<Service> start_service(const Arguments& arguments, size_t reserved_bytes, size_t image_file_bytes) {
  ServiceSettings settings{
      .name = arguments.served_name.value_or(default_name(arguments.model)),
      .engine = arguments.engine,
      .queue_length = arguments.queue_length.value_or(kDefaultQueueLength),
      .sampling = arguments.sampling,
      .thinking_budget = arguments.thinking_budget,
      .image_tokens = arguments.image_tokens,
      .image_file_bytes = image_file_bytes,
      .cache_folder = sluice_home() / "prefix-cache",
      .cache_disk_bytes = arguments.cache_disk_bytes.value_or(kDefaultCacheDiskBytes),
      .warn = [](const std::string& warning) { std::fprintf(stderr, "sluice: warning: %s\n", warning.c_str()); },
      .start_engine = [](const ModelSource& source,
                         const EngineOptions& options) { return start_engine(source, options).engine; }};
  settings.engine.sequences = arguments.parallel.value_or(kDefaultParallel);
  settings.engine.reserved_bytes = reserved_bytes;
  settings.engine.prefix_cache_bytes = arguments.cache_memory_bytes;
  return open_service(obtain_model(arguments.model, arguments.engine), std::move(settings));
}

}  // namespace sluice::cli
