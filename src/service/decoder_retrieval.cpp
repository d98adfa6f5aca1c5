#include "service/decoder_retrieval.h"

#include <numeric>

#include "engine/reuse/prefix_cache.h"
#include "model/embedding.h"
#include "service/reply_group.h"

namespace sluice {
namespace {

class HiddenStateJob final : public ReplyJob {
 public:
  explicit HiddenStateJob(std::vector<int32_t> tokens) {
    prompt = std::move(tokens);
    generates = false;
    reads_hidden_state = true;
  }

 private:
  std::optional<int32_t> advance(std::span<const float> hidden) override {
    result_.outputs.emplace_back(hidden.begin(), hidden.end());
    return std::nullopt;
  }
};

std::vector<float> read_verdict_direction(const ModelSource& source, const Tokenizer& tokenizer) {
  const ModelConfig& config = source.config();
  const RetrievalSpec& spec = config.retrieval.value();
  Embedding head(source, spec.head, EmbeddingPlace::kDisk);
  const auto row_of = [&](const char* word, std::optional<int32_t> stated, int among_verdict_rows) {
    const std::vector<int32_t> tokens = tokenizer.encode_plain(word);
    // A model that answers with other words was trained on another prompt.
    if (tokens.size() != 1 || tokens[0] >= config.vocabulary || stated.value_or(tokens[0]) != tokens[0])
      fail("{} does not answer with the token '{}', as Qwen3-Reranker does", source.files().describe(), word);
    std::vector<float> row(config.hidden_size);
    head.look_up(spec.head == kVerdictRowsName ? among_verdict_rows : tokens[0], row.data());
    return row;
  };
  std::vector<float> direction = row_of("yes", spec.yes_token, 0);
  std::ranges::transform(direction, row_of("no", spec.no_token, 1), direction.begin(), std::minus());
  return direction;
}

}  // namespace

DecoderRetrieval::DecoderRetrieval(const ModelSource& source, const Tokenizer& tokenizer, int context, int at_once,
                                   Submit submit)
    : inputs_(source.config(), tokenizer, context), at_once_(at_once), submit_(std::move(submit)) {
  if (source.config().retrieval.value().reranks) verdict_ = read_verdict_direction(source, tokenizer);
}

std::unique_ptr<Reply> DecoderRetrieval::start(const EmbeddingRequest& request) const {
  return run(inputs_.encode(request), 0,
             [dimensions = request.dimensions, normalizes = request.normalizes](std::vector<float>& hidden) {
               finish_output(hidden, dimensions, normalizes);
             });
}

std::unique_ptr<Reply> DecoderRetrieval::start(const RerankRequest& request) const {
  std::vector<EncoderInput> inputs = inputs_.encode(request);
  // The instruction and the query are processed once.
  int shared_length = inputs.size() > 1 ? INT_MAX : 0;
  for (const EncoderInput& input : inputs)
    shared_length = std::min(shared_length, common_length(input.tokens, inputs[0].tokens));
  return run(std::move(inputs), shared_length, [this](std::vector<float>& hidden) {
    hidden = std::vector{static_cast<float>(std::inner_product(hidden.begin(), hidden.end(), verdict_.begin(), 0.0))};
    finish_output(hidden, {}, false);
  });
}

std::unique_ptr<Reply> DecoderRetrieval::run(std::vector<EncoderInput> inputs, int shared_length,
                                             std::function<void(std::vector<float>&)> finish) const {
  const size_t count = inputs.size();
  ReplyGroup::Plan plan{.count = count, .at_once = at_once_};
  plan.start = [this, shared_length, inputs = std::move(inputs)](size_t index) {
    auto job = std::make_shared<HiddenStateJob>(inputs[index].tokens);
    job->branch_points = {shared_length};
    return submit_(std::move(job));
  };
  plan.on_finished = [count, finish = std::move(finish)](size_t index, Finished member, Finished& whole) {
    whole.outputs.resize(count);
    finish(whole.outputs[index] = std::move(member.outputs.at(0)));
  };
  return std::make_unique<ReplyGroup>(std::move(plan));
}

}  // namespace sluice
