/* What only a C caller can do to the library. It prints nothing unless a check fails. */

#define _POSIX_C_SOURCE 200809L

#include <pthread.h>
#include <signal.h>
#include <sluice.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(int holds, int line) {
  if (holds) return;
  fprintf(stderr, "line %d failed; the last error was: %s\n", line, sluice_last_error());
  exit(1);
}
#define CHECK(condition) check(condition, __LINE__)
#define FAILS(call, status, words) CHECK((call) == (status) && strstr(sluice_last_error(), words))

/* Keeps the model busy for seconds. */
static sluice_reply* start_long_prompt(sluice_model* model) {
  static char prompt[6000];
  sluice_reply* reply = NULL;
  for (size_t at = 0; at + 1 < sizeof prompt; ++at) prompt[at] = "Rule 1 is kept. "[at % 16];
  CHECK(sluice_generate(model, prompt, NULL, &reply) == SLUICE_OK);
  return reply;
}

static sluice_status read_to_end(sluice_reply* reply) {
  sluice_event event;
  sluice_status status = SLUICE_OK;
  do status = sluice_next(reply, -1, &event);
  while (status == SLUICE_OK && event.kind != SLUICE_EVENT_DONE);
  return status;
}

static void* expect_cancellation(void* reply) {
  CHECK(*sluice_last_error() == '\0');
  FAILS(read_to_end(reply), SLUICE_CANCELLED, "cancelled");
  return NULL;
}

static void check_wrong_arguments(sluice_model* model) {
  const sluice_message no_content = {"user", NULL}, hello = {"user", "Hello!"};
  sluice_model* other = model;
  sluice_reply* reply = NULL;
  sluice_event event;
  int32_t* ids = NULL;
  size_t count = 0;
  FAILS(sluice_load(NULL, 0, NULL, &other), SLUICE_INVALID, "name is NULL");
  CHECK(other == NULL);
  FAILS(sluice_load("demo", 0, NULL, NULL), SLUICE_INVALID, "model is NULL");
  FAILS(sluice_load("demo", 0, "{", &other), SLUICE_INVALID, "not valid JSON");
  FAILS(sluice_load("demo", 0, "[]", &other), SLUICE_INVALID, "JSON object");
  FAILS(sluice_load("demo", 0, "{\"thread\": 1}", &other), SLUICE_INVALID, "'thread' is not an option");
  FAILS(sluice_load("demo", 0, "{\"draft\": \"on\"}", &other), SLUICE_INVALID, "must be auto, off, mtp or ngram");
  FAILS(sluice_load("demo", 1000, NULL, &other), SLUICE_FAILED, "the smallest that works");
  FAILS(sluice_chat(NULL, &hello, 1, NULL, &reply), SLUICE_INVALID, "model is NULL");
  FAILS(sluice_chat(model, NULL, 1, NULL, &reply), SLUICE_INVALID, "messages is NULL");
  FAILS(sluice_chat(model, NULL, 0, NULL, &reply), SLUICE_INVALID, "messages");
  FAILS(sluice_chat(model, &no_content, 1, NULL, &reply), SLUICE_INVALID, "content is NULL");
  FAILS(sluice_chat(model, &hello, 1, "{\"messages\": 1}", &reply), SLUICE_INVALID, "messages");
  FAILS(sluice_generate(model, NULL, NULL, &reply), SLUICE_INVALID, "prompt");
  FAILS(sluice_generate(model, "\xff", NULL, &reply), SLUICE_INVALID, "UTF-8");
  FAILS(sluice_tokenize(model, "\xff", 1, 0, &ids, &count), SLUICE_INVALID, "UTF-8");
  FAILS(sluice_next(NULL, 0, &event), SLUICE_INVALID, "reply is NULL");
  FAILS(sluice_statistics(model, NULL), SLUICE_INVALID, "json is NULL");
  sluice_cancel(NULL);
  sluice_reply_free(NULL);
  sluice_model_free(NULL);
}

static void check_queue_and_cancellation(sluice_model* model) {
  sluice_reply *running = start_long_prompt(model), *waiting = NULL, *refused = NULL;
  sluice_event event;
  pthread_t reader;
  CHECK(sluice_next(running, -1, &event) == SLUICE_OK && event.kind == SLUICE_EVENT_PROGRESS);
  CHECK(strstr(event.text, "\"processed\"") && strlen(event.text) == event.size);
  CHECK(sluice_generate(model, "Hello", "{\"max_tokens\": 2}", &waiting) == SLUICE_OK);
  FAILS(sluice_generate(model, "Hello", NULL, &refused), SLUICE_BUSY, "queue");
  CHECK(sluice_next(waiting, 1, &event) == SLUICE_OK && event.kind == SLUICE_EVENT_NONE);

  CHECK(pthread_create(&reader, NULL, expect_cancellation, running) == 0);
  sluice_cancel(running);
  pthread_join(reader, NULL);
  CHECK(read_to_end(waiting) == SLUICE_OK);
  FAILS(sluice_next(waiting, 0, &event), SLUICE_INVALID, "has ended");
  sluice_reply_free(running);
  sluice_reply_free(waiting);
}

int main(void) {
  sluice_model* model = NULL;
  signal(SIGINT, SIG_DFL);
  signal(SIGPIPE, SIG_DFL);
  CHECK(sluice_load("demo", 0, "{\"parallel\": 1, \"queue\": 1, \"threads\": 1, \"device\": \"cpu\"}", &model) ==
        SLUICE_OK);
  check_wrong_arguments(model);
  check_queue_and_cancellation(model);

  sluice_reply* orphan = start_long_prompt(model);
  sluice_model_free(model);
  FAILS(read_to_end(orphan), SLUICE_CANCELLED, "freed");
  sluice_reply_free(orphan);
  CHECK(signal(SIGINT, SIG_DFL) == SIG_DFL && signal(SIGPIPE, SIG_DFL) == SIG_DFL);
  return 0;
}
