#pragma once

#if defined(__x86_64__)

#include <csignal>

namespace sluice {

// While it lives, the AMX instructions that the kernels use are carried out as Intel's manual describes them, when the
// processor refuses them. Any other instruction, and any misuse, aborts. For one thread.
class AmxEmulator {
 public:
  AmxEmulator();
  AmxEmulator(const AmxEmulator&) = delete;
  AmxEmulator& operator=(const AmxEmulator&) = delete;
  ~AmxEmulator();

  static int products();
  static bool is_released();

 private:
  struct sigaction earlier_ {};
};

}  // namespace sluice

#endif
