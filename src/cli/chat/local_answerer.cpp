#include "base/io/console.h"
#include "base/sizes.h"
#include "cli/chat/answerer.h"
#include "cli/chat/chat_images.h"
#include "service/model_facts.h"
#include "terminal/output.h"
#include "terminal/screen_text.h"

namespace sluice::cli {
namespace {

// For the conversation's text, its copies and the line editor.
constexpr size_t kReservedBytes = 16 * kMiB;
constexpr std::chrono::milliseconds kPatience{50};

class LocalAnswerer final : public Answerer {
 public:
  explicit LocalAnswerer(std::unique_ptr<Service> service) : service_(std::move(service)) {}

  ~LocalAnswerer() override {
    try {
      service_->close();
    } catch (const std::exception& error) {
      warn(error.what());
    }
  }

  std::string model_name() const override { return service_->model().name; }
  int context() const override { return service_->model().context; }

  std::optional<Finished> answer(const ChatRequest& request, FunctionRef<void(const ReplyEvent&)> on_event) override {
    const std::unique_ptr<Reply> reply = service_->start(request);
    while (!stop_was_requested()) {
      std::optional<ReplyEvent> event = reply->next(kPatience);
      if (!event) continue;
      if (auto* finished = std::get_if<Finished>(&*event)) return std::move(*finished);
      on_event(*event);
    }
    return std::nullopt;
  }

 private:
  std::unique_ptr<Service> service_;
};

}  // namespace

std::unique_ptr<Answerer> load_model(RunArguments arguments) {
  arguments.parallel = 1;
  open_given_drafter(arguments);
  ServiceSettings settings = reporting_service_settings(arguments);
  settings.engine.reserved_bytes = kReservedBytes;
  // The chat's images, and those that wait for the next message.
  settings.image_file_bytes = 2 * kMaxChatImageBytes;
  std::unique_ptr<Service> service = open_service(obtain(arguments.model, arguments.engine), std::move(settings));
  require_task(service->model(), ModelTask::kGenerate);
  return std::make_unique<LocalAnswerer>(std::move(service));
}

}  // namespace sluice::cli
