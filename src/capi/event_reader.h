#pragma once

#include <atomic>
#include <mutex>

#include "api/custom_tools.h"
#include "capi/loaded_model.h"
#include "sluice.h"

namespace sluice::capi {

// A reply as the C header's events. One thread reads it, and any may cancel it.
class EventReader {
 public:
  // Writes the text of the last event.
  using Describe = std::function<std::string(const Finished&)>;

  struct Values {
    std::vector<float> all;
    size_t rows = 0;
  };

  EventReader(std::shared_ptr<LoadedModel> model, std::unique_ptr<Reply> reply, Describe describe)
      : model_(std::move(model)), describe_(std::move(describe)), reply_(std::move(reply)) {}

  sluice_event next(int timeout_ms);
  // Waits for the outputs of an embedding model or a reranker.
  const Values& values();
  void cancel();

 private:
  std::optional<ReplyEvent> receive(std::chrono::milliseconds patience);
  sluice_event_kind translate(ReplyEvent event);

  std::shared_ptr<LoadedModel> model_;
  Describe describe_;
  std::mutex mutex_;  // Of reply_.
  std::unique_ptr<Reply> reply_;
  std::atomic<bool> cancelled_ = false;
  bool done_ = false;
  std::string text_;
  Values values_;
};

// For an answer that the model has written.
EventReader::Describe describe_answer(api::ToolNames custom_tools);

}  // namespace sluice::capi
