/* Streams one answer: chat MODEL QUESTION */

#include <sluice.h>
#include <stdio.h>

int main(int argc, char** argv) {
  if (argc != 3) {
    fprintf(stderr, "usage: %s MODEL QUESTION\n", argv[0]);
    return 2;
  }
  const sluice_message question = {"user", argv[2]};
  sluice_model* model = NULL;
  sluice_reply* reply = NULL;
  sluice_event event = {SLUICE_EVENT_NONE, "", 0};

  sluice_status status = sluice_load(argv[1], 4ULL << 30, NULL, &model);
  if (status == SLUICE_OK) status = sluice_chat(model, &question, 1, "{\"temperature\": 0}", &reply);
  while (status == SLUICE_OK && event.kind != SLUICE_EVENT_DONE) {
    status = sluice_next(reply, -1, &event);
    if (event.kind == SLUICE_EVENT_TEXT) fwrite(event.text, 1, event.size, stdout);
    if (event.kind == SLUICE_EVENT_DONE) putchar('\n');
    fflush(stdout);
  }
  if (status != SLUICE_OK) fprintf(stderr, "%s\n", sluice_last_error());

  sluice_reply_free(reply);
  sluice_model_free(model);
  return status != SLUICE_OK;
}
