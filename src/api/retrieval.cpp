#include "api/retrieval.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "base/encoding/base64.h"

namespace sluice::api {
namespace {

void check_item_count(const Field& list) {
  if (list.is_array() && list.json().size() > kMaxBatchSize)
    list.refuse(fmt::format("may hold at most {} texts", kMaxBatchSize));
}

// Other servers cut texts by these.
void refuse_token_limits(const Field& body) {
  for (const char* name : {"truncate_prompt_tokens", "max_tokens_per_doc", "max_chunks_per_doc"}) {
    if (body[name]) body[name].refuse(R"(is not supported; "truncate": true cuts a text to what the model takes)");
  }
}

Json input_usage_json(const Usage& usage) {
  return {{"prompt_tokens", usage.prompt_tokens}, {"total_tokens", usage.prompt_tokens}};
}

}  // namespace

EmbeddingRequest read_embedding_request(const Field& body, bool truncates) {
  const Field input = body["input"];
  check_item_count(input);
  // Clients that send ids have made them with OpenAI's tokenizer, so the vectors would be those of other words.
  if (input.is_array() && !input.json().empty() && (input.json()[0].is_number() || input.json()[0].is_array()))
    input.refuse("must be text, not token ids; give LangChain's OpenAIEmbeddings check_embedding_ctx_length=False");
  refuse_token_limits(body);
  EmbeddingRequest request;
  request.texts = input.strings();
  request.prompt_name = body["prompt_name"].string();
  request.dimensions = body["dimensions"].integer(1);
  request.normalizes = body["normalize"].boolean().value_or(true);
  request.truncates = body["truncate"].boolean().value_or(truncates);
  return request;
}

VectorEncoding read_vector_encoding(const Field& body) {
  const Field format = body["encoding_format"];
  if (format && !format.is("float") && !format.is("base64")) format.refuse(R"(must be "float" or "base64")");
  return format.is("base64") ? VectorEncoding::kBase64 : VectorEncoding::kFloat;
}

size_t most_bytes_for_vectors(size_t count, size_t dimensions, VectorEncoding encoding) {
  constexpr size_t kBytesAroundVector = 64, kBytesAroundAll = 1024;
  // The longest number is like "-1.23456789e-10,".
  return kBytesAroundAll + count * (kBytesAroundVector + dimensions * (encoding == VectorEncoding::kBase64 ? 6 : 16));
}

void append_vector(std::string& text, std::span<const float> values, VectorEncoding encoding) {
  static_assert(std::endian::native == std::endian::little, "the API's base64 is of little-endian floats");
  if (encoding == VectorEncoding::kBase64) {
    text += '"' + encode_base64({reinterpret_cast<const char*>(values.data()), values.size_bytes()}) + '"';
    return;
  }
  text += '[';
  for (const float& value : values) text += fmt::format("{}{}", &value == values.data() ? "" : ",", value);
  text += ']';
}

std::string openai_embeddings_text(const std::string& model, const Finished& finished, VectorEncoding encoding) {
  const std::vector<std::vector<float>>& vectors = finished.outputs;
  std::string text = fmt::format(R"({{"object":"list","model":{},"usage":{},"data":[)", json_text(model),
                                 json_text(input_usage_json(finished.usage)));
  if (!vectors.empty()) text.reserve(most_bytes_for_vectors(vectors.size(), vectors[0].size(), encoding));
  for (size_t index = 0; index < vectors.size(); ++index) {
    text += fmt::format(R"({}{{"object":"embedding","index":{},"embedding":)", index == 0 ? "" : ",", index);
    append_vector(text, vectors[index], encoding);
    text += '}';
  }
  text += "]}";
  return text;
}

RerankRequest read_rerank_request(const Field& body) {
  refuse_token_limits(body);
  RerankRequest request;
  request.query = body["query"].required().string().value_or("");
  const Field documents = body["documents"].required().array();
  check_item_count(documents);
  for (const Field& document : documents.items())
    request.documents.push_back((document.is_object() ? document["text"] : document).required().string().value_or(""));
  request.instruction = body["instruction"].string();
  request.truncates = body["truncate"].boolean().value_or(false);
  return request;
}

RankingShape read_ranking_shape(const Field& body) {
  return {.top_n = body["top_n"].integer(1),
          .returns_documents = body["return_documents"].boolean().value_or(false),
          .has_raw_scores = body["raw_scores"].boolean().value_or(false)};
}

Json ranking_json(const std::string& model, const Finished& finished, std::span<const std::string> documents,
                  const RankingShape& shape) {
  const auto logit = [&](size_t index) -> double { return finished.outputs[index][0]; };
  std::vector<size_t> order(finished.outputs.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](size_t a, size_t b) { return logit(a) > logit(b); });
  if (shape.top_n) order.resize(std::min<size_t>(order.size(), *shape.top_n));
  Json ranking = {{"object", "list"}, {"model", model}, {"usage", input_usage_json(finished.usage)}};
  Json& results = ranking["results"] = Json::array();
  for (const size_t index : order) {
    const double score = shape.has_raw_scores ? logit(index) : 1 / (1 + std::exp(-logit(index)));
    results.push_back({{"index", index}, {"relevance_score", score}});
    if (shape.returns_documents) results.back()["document"]["text"] = documents[index];
  }
  return ranking;
}

}  // namespace sluice::api
