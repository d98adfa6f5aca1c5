/* Prints each document's cosine with a query, and a reranker's logit: retrieve EMBEDDER RERANKER QUERY DOCUMENT... */

#include <sluice.h>
#include <stdio.h>

int main(int argc, char** argv) {
  if (argc < 5) {
    fputs("usage: retrieve EMBEDDER RERANKER QUERY DOCUMENT...\n", stderr);
    return 2;
  }
  const char* const* texts = (const char* const*)argv + 3; /* The query, then the documents. */
  const size_t documents = (size_t)argc - 4;
  sluice_model *embedder = NULL, *reranker = NULL;
  sluice_reply *embedding = NULL, *ranking = NULL;
  const float *vectors = NULL, *logits = NULL;
  size_t rows = 0, dimensions = 0, columns = 0;

  sluice_status status = sluice_load(argv[1], 0, NULL, &embedder);
  if (status == SLUICE_OK) status = sluice_load(argv[2], 0, NULL, &reranker);
  if (status == SLUICE_OK) status = sluice_embed(embedder, texts, 1 + documents, NULL, &embedding);
  if (status == SLUICE_OK) status = sluice_values(embedding, &vectors, &rows, &dimensions);
  if (status == SLUICE_OK) status = sluice_rerank(reranker, texts[0], texts + 1, documents, NULL, &ranking);
  if (status == SLUICE_OK) status = sluice_values(ranking, &logits, &rows, &columns);
  for (size_t i = 1; status == SLUICE_OK && i <= documents; ++i) {
    double cosine = 0; /* The vectors have a length of 1. */
    for (size_t j = 0; j < dimensions; ++j) cosine += vectors[j] * vectors[i * dimensions + j];
    printf("%7.4f %8.4f  %s\n", cosine, logits[i - 1], texts[i]);
  }
  if (status != SLUICE_OK) fprintf(stderr, "%s\n", sluice_last_error());

  sluice_reply_free(embedding);
  sluice_reply_free(ranking);
  sluice_model_free(embedder);
  sluice_model_free(reranker);
  return status == SLUICE_OK ? 0 : 1;
}
