// Embeddings in OpenAI's and Ollama's shapes, and reranking in that of Cohere and Jina.

#include "api/retrieval.h"

#include "base/stopwatch.h"
#include "server/http/request_memory.h"
#include "server/routes/routes.h"

namespace sluice::server {
namespace retrieval {
namespace {

// Takes the memory for the response first, so that one which could never be sent costs no work.
Finished embed(const Call& call, const EmbeddingRequest& request, VectorEncoding encoding) {
  const int width = call.service.model().hidden_size;
  const size_t bytes =
      most_bytes_for_vectors(request.texts.size(), std::min(width, request.dimensions.value_or(width)), encoding);
  call.memory.grow(2 * bytes);  // Sending copies it.
  return await_reply(call, *call.service.start(request));
}

void embed_for_openai(const Call& call) {
  const EmbeddingRequest request = read_embedding_request(call.body, false);
  if (request.texts.empty()) call.body["input"].required().refuse("must hold at least one text");
  const VectorEncoding encoding = read_vector_encoding(call.body);
  const Finished finished = embed(call, request, encoding);
  call.http.send(200, "application/json", openai_embeddings_text(call.service.model().name, finished, encoding));
}

// Without any input, Ollama only loads the model.
void embed_for_ollama(const Call& call) {
  const Stopwatch stopwatch;
  EmbeddingRequest request = read_embedding_request(call.body, true);
  if (call.body["input"].is("")) request.texts.clear();
  const Finished finished = embed(call, request, VectorEncoding::kFloat);
  std::string text =
      fmt::format(R"({{"model":{},"total_duration":{},"load_duration":0,"prompt_eval_count":{},"embeddings":[)",
                  json_text(call.service.model().name), static_cast<int64_t>(stopwatch.seconds() * 1e9),
                  finished.usage.prompt_tokens);
  for (const std::vector<float>& vector : finished.outputs) {
    if (&vector != finished.outputs.data()) text += ',';
    append_vector(text, vector, VectorEncoding::kFloat);
  }
  text += "]}";
  call.http.send(200, "application/json", text);
}

// Ollama's older route takes one text, and does not normalise.
void embed_one_for_ollama(const Call& call) {
  EmbeddingRequest request;
  request.normalizes = false;
  request.truncates = call.body["truncate"].boolean().value_or(false);
  if (std::string text = call.body["prompt"].string().value_or(""); !text.empty())
    request.texts.push_back(std::move(text));
  const Finished finished = embed(call, request, VectorEncoding::kFloat);
  std::string text = R"({"embedding":)";
  append_vector(text, finished.outputs.empty() ? std::vector<float>() : finished.outputs[0], VectorEncoding::kFloat);
  call.http.send(200, "application/json", text + '}');
}

void rerank(const Call& call) {
  const RerankRequest request = read_rerank_request(call.body);
  const RankingShape shape = read_ranking_shape(call.body);
  const Finished finished = await_reply(call, *call.service.start(request));
  for (const std::string& document : request.documents)
    call.memory.grow(4 * kCostPerJsonValue + (shape.returns_documents ? kCostPerBodyByte * document.size() : 0));
  call.http.send_json(ranking_json(call.service.model().name, finished, request.documents, shape));
}

void write_error_for_ollama(Exchange& http, const HttpError& error) {
  http.send_json({{"error", error.what()}}, error.status());
}

}  // namespace
}  // namespace retrieval

std::vector<Route> retrieval_routes() {
  using namespace retrieval;
  return {{"POST", "/v1/embeddings", embed_for_openai, write_openai_error, Access::kKey, ModelTask::kEmbed},
          {"POST", "/api/embed", embed_for_ollama, write_error_for_ollama, Access::kKey, ModelTask::kEmbed},
          {"POST", "/api/embeddings", embed_one_for_ollama, write_error_for_ollama, Access::kKey, ModelTask::kEmbed},
          {"POST", "/v1/rerank", rerank, write_openai_error, Access::kKey, ModelTask::kRerank}};
}

}  // namespace sluice::server
