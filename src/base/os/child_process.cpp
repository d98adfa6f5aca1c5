#include "base/os/child_process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <thread>

#include "base/error.h"
#include "base/io/pipe.h"
#include "base/os/program.h"
#include "base/os/spawn.h"
#include "base/os/system.h"
#include "base/sizes.h"
#include "base/stopwatch.h"

namespace sluice {
namespace {

// The program's code and stack, which the kernel's limit on data does not count.
constexpr size_t kChildCodeBytes = 16 * kMiB;
constexpr std::chrono::milliseconds kChildWatchInterval{10};

ChildLimits own_limits;

class Child {
 public:
  Child(const std::vector<std::string>& command, const Descriptor& input, const Descriptor& output) {
    std::vector<std::string> variables;
    for (const char* name : {"LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"}) {
      if (const std::string value = environment(name); !value.empty()) variables.push_back(name + ("=" + value));
    }
    id_ = spawn(command, pointers_to(variables).data(), {.input = &input, .output = &output});
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  ~Child() {
    // A program that embeds the library may have reaped it already, and its id may then be another's.
    if (waitpid(id_, nullptr, WNOHANG) != 0) return;
    kill(id_, SIGKILL);
    while (waitpid(id_, nullptr, 0) < 0 && errno == EINTR) {
    }
  }

 private:
  pid_t id_ = 0;
};

[[noreturn]] void end_with(std::string_view words) {
  [[maybe_unused]] const ssize_t nobody_to_tell = write(STDOUT_FILENO, words.data(), words.size());
  _exit(1);
}

void close_inherited_files() {
  std::vector<int> numbers;
  std::error_code unlisted;
  for (const auto& entry : std::filesystem::directory_iterator("/dev/fd", unlisted))
    numbers.push_back(std::stoi(entry.path().filename()));
  for (const int number : numbers) {
    if (number > STDERR_FILENO) close(number);
  }
}

void lower_limit(int resource, rlim_t value) {
  const rlimit limit{value, value};
  setrlimit(resource, &limit);  // It fails only if the limit is lower already, or on macOS.
}

}  // namespace

ChildEnd run_child(const std::vector<std::string>& command, std::string_view input, double seconds,
                   FunctionRef<void(std::string_view)> on_output) {
  // The input's reading end stays open here too, so that a child that dies early raises no SIGPIPE.
  Pipe in = Pipe::open(), out = Pipe::open();
  const Stopwatch stopwatch;
  const Child child(command, in.reader, out.writer);
  out.writer = Descriptor();
  fcntl(in.writer.get(), F_SETFL, O_NONBLOCK);
  std::string piece(64 * kKiB, '\0');
  while (true) {
    const double left = seconds - stopwatch.seconds();
    if (left <= 0) return ChildEnd::kTimedOut;
    if (input.empty()) in.writer = Descriptor();
    std::array<pollfd, 2> ends{{{out.reader.get(), POLLIN, 0}, {in.writer.get(), POLLOUT, 0}}};
    if (poll(ends.data(), ends.size(), static_cast<int>(left * 1000) + 1) <= 0) continue;
    if (ends[1].revents != 0)
      input.remove_prefix(std::max<ssize_t>(write(in.writer.get(), input.data(), input.size()), 0));
    if (ends[0].revents == 0) continue;
    const ssize_t count = read(out.reader.get(), piece.data(), piece.size());
    if (count == 0) return ChildEnd::kFinished;
    if (count > 0) on_output(std::string_view(piece).substr(0, count));
  }
}

void limit_this_process(const ChildLimits& limits) {
  own_limits = limits;
  close_inherited_files();
  lower_limit(RLIMIT_CORE, 0);
  lower_limit(RLIMIT_CPU, static_cast<rlim_t>(limits.seconds) + 2);
#ifndef __SANITIZE_ADDRESS__  // Its shadow memory counts as data.
  lower_limit(RLIMIT_DATA, limits.memory_bytes - kChildCodeBytes);
#endif
  // Libraries abort when they get no memory.
  for (const int number : {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP})
    std::signal(number, [](int) { end_with(errno == ENOMEM ? own_limits.out_of_memory : own_limits.crashed); });
  // Only Linux enforces the limit on data.
  std::thread([] {
    while (resident_bytes() <= own_limits.memory_bytes) std::this_thread::sleep_for(kChildWatchInterval);
    end_with(own_limits.out_of_memory);
  }).detach();
}

}  // namespace sluice
