/* Sluice as a library. docs/library.md is the manual.
 *
 * Any thread may call any function, except that nothing may use a handle while or after it is freed. Text is UTF-8.
 * No function throws, exits, prints, downloads or sets a signal handler. */

#ifndef SLUICE_H
#define SLUICE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct sluice_model sluice_model;
typedef struct sluice_reply sluice_reply;

typedef enum sluice_status {
  SLUICE_OK = 0,
  SLUICE_INVALID = 1,   /* An argument or an option is wrong. */
  SLUICE_TOO_LONG = 2,  /* The prompt does not fit the context. */
  SLUICE_BUSY = 3,      /* The queue is full. */
  SLUICE_CANCELLED = 4, /* The reply was cancelled, or its model freed. */
  SLUICE_FAILED = 5     /* Anything else, such as a damaged file or too small a budget. */
} sluice_status;

const char* sluice_version(void);

/* Why this thread's last failed call failed. Valid until its next failure. */
const char* sluice_last_error(void);

/* `name` is "demo", a folder, a GGUF file or a model that `sluice pull` has stored. `memory_bytes` limits the peak
 * resident memory of the whole process; 0 suits it to the machine. Here and below, `options` is a JSON object or NULL.
 */
sluice_status sluice_load(const char* name, uint64_t memory_bytes, const char* options, sluice_model** model);

/* Ends the model's replies, which must still be freed. The memory goes back with the last of them. Takes NULL. */
void sluice_model_free(sluice_model* model);

typedef struct sluice_message {
  const char* role; /* "system", "user" or "assistant". */
  const char* content;
} sluice_message;

/* Queues an answer and returns at once. `options` has the fields of the server's /v1/chat/completions, such as
 * {"max_tokens": 100}. If it has "messages", which can hold tool calls and their results, these come first.
 * Unknown fields are ignored, unless it has "refuse_unknown_fields": true. */
sluice_status sluice_chat(sluice_model* model, const sluice_message* messages, size_t count, const char* options,
                          sluice_reply** reply);

/* Continues `prompt` without the chat template. `options` has the fields of /v1/completions; with a NULL `prompt`, its
 * "prompt" counts, which may be token ids. */
sluice_status sluice_generate(sluice_model* model, const char* prompt, const char* options, sluice_reply** reply);

/* Queues texts for an embedding model. `options` has the fields of /v1/embeddings, such as {"dimensions": 256}; with a
 * `count` of 0, its "input" counts. The reply's last event is that route's response. */
sluice_status sluice_embed(sluice_model* model, const char* const* texts, size_t count, const char* options,
                           sluice_reply** reply);

/* The same for a reranker and /v1/rerank. With a NULL `query` or a `count` of 0, those in `options` count. */
sluice_status sluice_rerank(sluice_model* model, const char* query, const char* const* documents, size_t count,
                            const char* options, sluice_reply** reply);

/* Waits for the end of a reply from one of those two. Gives a row for each text, in the order given: its embedding, or
 * a document's one logit. `values` is valid until sluice_reply_free(). */
sluice_status sluice_values(sluice_reply* reply, const float** values, size_t* rows, size_t* columns);

/* Later versions may add kinds, so skip those that you do not know. */
typedef enum sluice_event_kind {
  SLUICE_EVENT_NONE = 0,      /* Nothing came in time. */
  SLUICE_EVENT_PROGRESS = 1,  /* JSON: how many of the prompt's tokens are processed. */
  SLUICE_EVENT_REASONING = 2, /* Whole characters of the reasoning. */
  SLUICE_EVENT_TEXT = 3,      /* Whole characters of the answer. */
  SLUICE_EVENT_DONE = 4 /* JSON: the whole message with its tool calls, finish_reason and usage. The last event. */
} sluice_event_kind;

typedef struct sluice_event {
  sluice_event_kind kind;
  const char* text; /* Ends with a zero byte. Valid until the next sluice_next() or sluice_reply_free() of its reply. */
  size_t size;
} sluice_event;

/* Waits for the next event, without a limit if `timeout_ms` is negative. One thread at a time reads a reply. */
sluice_status sluice_next(sluice_reply* reply, int timeout_ms, sluice_event* event);

/* Stops the work. A sluice_next() that is waiting, and every later one, returns SLUICE_CANCELLED. Takes NULL. */
void sluice_cancel(sluice_reply* reply);

/* Cancels too. Takes NULL. */
void sluice_reply_free(sluice_reply* reply);

/* Text that spells a control token becomes that token only if `parse_special` is not 0. Free `ids` with sluice_free().
 */
sluice_status sluice_tokenize(const sluice_model* model, const char* text, size_t size, int parse_special,
                              int32_t** ids, size_t* count);

/* The tokens' bytes, which need not be whole characters, and a zero byte. Free `text` with sluice_free(). */
sluice_status sluice_detokenize(const sluice_model* model, const int32_t* ids, size_t count, char** text, size_t* size);

/* What the server's /status tells of a model, and "warnings". Never waits for it. Free `json` with sluice_free(). */
sluice_status sluice_statistics(const sluice_model* model, char** json);

void sluice_free(void* memory);

#ifdef __cplusplus
}
#endif

#endif
