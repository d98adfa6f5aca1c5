#pragma once

// Requests and answers of embedding and reranking, for the server and the library.

#include "api/field.h"
#include "service/reply.h"
#include "service/request.h"

namespace sluice::api {

enum class VectorEncoding : uint8_t { kFloat, kBase64 };

// The body of /v1/embeddings or /api/embed, which differ in whether they truncate unasked.
EmbeddingRequest read_embedding_request(const Field& body, bool truncates);
VectorEncoding read_vector_encoding(const Field& body);

// The answers are JSON text. As a document, each number would take several times the memory, and print 17 digits.
size_t most_bytes_for_vectors(size_t count, size_t dimensions, VectorEncoding encoding);
void append_vector(std::string& text, std::span<const float> values, VectorEncoding encoding);
std::string openai_embeddings_text(const std::string& model, const Finished& finished, VectorEncoding encoding);

// What the body of /v1/rerank says of its answer.
struct RankingShape {
  std::optional<int> top_n;
  bool returns_documents = false;
  bool has_raw_scores = false;  // Logits, in place of probabilities.
};

RerankRequest read_rerank_request(const Field& body);
RankingShape read_ranking_shape(const Field& body);
// The most relevant first.
Json ranking_json(const std::string& model, const Finished& finished, std::span<const std::string> documents,
                  const RankingShape& shape);

}  // namespace sluice::api
