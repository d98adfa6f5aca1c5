#pragma once

#include <cstdint>
#include <string>

#include "engine/schedule/scheduler_status.h"

namespace sluice {

// A model does only one of these.
enum class ModelTask : uint8_t { kGenerate, kEmbed, kRerank };

// What does not change while a model is served.
struct ModelDescription {
  std::string name;
  std::string architecture;  // The config's model_type.
  std::string quantization;  // Such as "Q4".
  std::string device;
  bool on_gpu = false;
  uint64_t parameters = 0;
  uint64_t weight_bytes = 0;
  int layers = 0, hidden_size = 0, experts = 0, experts_per_token = 0;
  int context = 0;  // What really fits.
  int parallel = 0;
  bool can_think = false;
  bool can_see = false;
  bool can_infill = false;
  ModelTask task = ModelTask::kGenerate;
};

// Since the start.
struct ImageStatus {
  uint64_t encoded = 0;
  double encoding_seconds = 0;
};

using ServiceStatus = SchedulerStatus;

}  // namespace sluice
