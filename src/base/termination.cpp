#include "base/termination.h"

#include <semaphore.h>
#include <unistd.h>

#include <csignal>

namespace sluice {
namespace {

sem_t requests;  // Unlike a condition variable, it may be posted by a signal handler.

}  // namespace

void catch_termination() {
  sem_init(&requests, 0, 0);
  struct sigaction action {};
  action.sa_handler = [](int) { sem_post(&requests); };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  sigaction(SIGTERM, &action, nullptr);
  sigaction(SIGINT, &action, nullptr);
  // A log whose reader has left is no reason to stop.
  std::signal(SIGPIPE, SIG_IGN);
}

void wait_for_termination() {
  while (sem_wait(&requests) != 0) {
  }
}

int process_id() { return getpid(); }

}  // namespace sluice
