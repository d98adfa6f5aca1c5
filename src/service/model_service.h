#pragma once

#include <functional>

#include "engine/engine.h"
#include "formats/open_model.h"
#include "service/model_options.h"
#include "service/service.h"

namespace sluice {

class ImageReader;

// What is known of a model before its weights are loaded.
struct OpenedModel {
  const ModelSource& source;
  const Tokenizer& tokenizer;
  ImageReader& images;
};

struct ServiceSettings {
  std::string name;
  EngineOptions engine;  // `sequences` requests run at once.
  int queue_length = 0;
  SamplingChoices sampling;  // Between a request's own and the model's.
  std::optional<int> thinking_budget;
  std::optional<TemplateFile> chat_template;
  std::optional<int> image_tokens;  // The most for one image.
  size_t image_file_bytes = 0;      // Of the budget, for the files that the caller holds if the model reads images.
  std::filesystem::path cache_folder;
  uint64_t cache_disk_bytes = 0;
  std::function<void(const std::string&)> warn;
  // After this call, from another thread, every request fails. Only a new process can use the GPU again.
  std::function<void(const std::string& cause)> on_device_lost;
  // Gets to load the engine, so that it can report on that.
  std::function<std::unique_ptr<Engine>(const ModelSource&, const EngineOptions&)> start_engine;
  // An encoder has no engine.
  std::function<void(const ModelDescription&, size_t memory_bytes)> on_encoder_loaded;
  // For a caller that will send one TextRequest, and fits the engine's options to it. The budget then holds no prefix
  // cache and no room for other requests.
  std::function<void(const OpenedModel&, EngineOptions&)> plan_only_request;
};

// All but the name, the cache's folder and the functions. Without a size, nothing is cached on disk.
ServiceSettings service_settings(const ModelOptions& options);

// `location` is on this machine's disk.
std::unique_ptr<Service> open_service(const ModelLocation& location, ServiceSettings settings);

}  // namespace sluice
