#pragma once

#include "service/reply_job.h"
#include "service/retrieval_inputs.h"

namespace sluice {

// Embeddings and reranking on a decoder. Each text is a job that reads its last token's hidden state.
class DecoderRetrieval {
 public:
  using Submit = std::function<std::unique_ptr<Reply>(std::shared_ptr<ReplyJob>)>;

  // `at_once` of a request's jobs are submitted at a time. It must outlive its replies.
  DecoderRetrieval(const ModelSource& source, const Tokenizer& tokenizer, int context, int at_once, Submit submit);

  std::unique_ptr<Reply> start(const EmbeddingRequest& request) const;
  std::unique_ptr<Reply> start(const RerankRequest& request) const;

 private:
  // `finish` turns a hidden state into the output.
  std::unique_ptr<Reply> run(std::vector<EncoderInput> inputs, int shared_length,
                             std::function<void(std::vector<float>&)> finish) const;

  RetrievalInputs inputs_;
  std::vector<float> verdict_;  // The head's row for "yes" less that for "no".
  int at_once_;
  Submit submit_;
};

}  // namespace sluice
