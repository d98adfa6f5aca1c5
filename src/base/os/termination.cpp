#include "base/os/termination.h"

#include <poll.h>
#include <unistd.h>

#include <csignal>

#include "base/io/pipe.h"

namespace sluice {
namespace {

const Bell* termination_bell = nullptr;

}  // namespace

void catch_termination() {
  if (!termination_bell) termination_bell = new Bell;  // Never freed: a signal may come while the program exits.
  struct sigaction action {};
  action.sa_handler = [](int) { termination_bell->ring(); };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  sigaction(SIGTERM, &action, nullptr);
  sigaction(SIGINT, &action, nullptr);
  // A log whose reader has left is no reason to stop.
  std::signal(SIGPIPE, SIG_IGN);
}

void wait_for_termination() {
  for (pollfd wait{termination_bell->descriptor(), POLLIN, 0}; poll(&wait, 1, -1) <= 0;) {
  }
}

void request_termination() {
  if (termination_bell) termination_bell->ring();
}

int process_id() { return getpid(); }

}  // namespace sluice
