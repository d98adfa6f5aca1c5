#include "backend/trial.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "backend/arena.h"
#include "backend/device_notes.h"
#include "base/error.h"
#include "base/os/system.h"
#include "base/stopwatch.h"
#include "base/thread_pool.h"

namespace sluice {
namespace {

constexpr std::string_view kPassed = "passed", kSlower = "slower", kWrong = "wrong";

constexpr Format kTrialFormat{FloatType::kF32, 4, 64};
constexpr int kTrialSize = 2048, kPromptRows = 128;
// A decode step is bound by memory, so it reads copies of the matrix that together outgrow a laptop's caches.
constexpr int kDecodeCopies = 24;
// An agent's turn reads about this many tokens for each that it writes.
constexpr double kPromptTokensPerAnswerToken = 8;
// The CPU's kernels are the proven ones, so a near tie goes to them.
constexpr double kLeastGain = 1.15;
// A GPU takes a while to raise its clock.
constexpr double kTimingSeconds = 0.25;
// The two devices round their inputs to 8 bits in different ways, which accounts for about a third of this.
constexpr double kMostDifference = 0.02;

// The same seeded product, on either device.
class Workload {
 public:
  Workload(Device& device, int copies) : device_(device), matrix_(make_matrix(kTrialFormat, kTrialSize, kTrialSize)) {
    const size_t bytes = lay_out(Arena(), copies);
    memory_ = device.create_buffer(bytes);
    memory_->resize(bytes);
    lay_out(Arena(start_of(*memory_)), copies);

    std::minstd_rand random(1);
    std::vector<std::byte> panels(matrix_.bytes);
    for (std::byte& byte : panels) byte = static_cast<std::byte>(random() >> 8);
    std::array<float, 2 * kPanelRows> scales_and_biases;
    for (int i = 0; i < 2 * kPanelRows; ++i) scales_and_biases[i] = i < kPanelRows ? 0.01F : -0.075F;
    for (size_t block = 0; block < panels.size(); block += matrix_.block_bytes)
      std::ranges::copy(std::as_bytes(std::span(scales_and_biases)), &panels[block]);
    for (const Ref<std::byte> copy : copies_) device.write(copy, panels);
    std::vector<float> inputs(kPromptRows * kTrialSize);
    for (float& input : inputs) input = static_cast<float>(random() % 2001) / 1000 - 1;
    device.write(in_.values, std::as_bytes(std::span(inputs)));
    device.ops().round(in_);
  }

  std::vector<float> results(Path path) {
    run(path, 1);
    std::vector<float> values(rows_of(path) * kTrialSize);
    device_.read(std::as_writable_bytes(std::span(values)), out_.values);
    return values;
  }

  // For one matrix, and one token of the answer with its share of the prompt.
  double seconds_per_token() {
    return least_seconds(Path::kDecode, kDecodeCopies) +
           least_seconds(Path::kPrompt, 4) * kPromptTokensPerAnswerToken / kPromptRows;
  }

 private:
  static int rows_of(Path path) { return path == Path::kPrompt ? kPromptRows : 1; }

  size_t lay_out(Arena arena, int copies) {
    in_ = arena.input_rows(kPromptRows, kTrialSize, device_.info().block_bytes).with(Precision::kCoarse);
    out_ = arena.rows(kPromptRows, kTrialSize);
    copies_.resize(copies);
    for (Ref<std::byte>& copy : copies_) copy = arena.take<std::byte>(matrix_.bytes);
    scratch_ = arena.take<std::byte>(device_.ops().scratch_bytes({}, {kPromptRows, kPromptRows}));
    return arena.used();
  }

  void run(Path path, int matrices) {
    const int rows = rows_of(path);
    device_.ops().begin(path, {}, {rows, rows}, scratch_);
    for (int i = 0; i < matrices; ++i)
      device_.ops().linear(Projection::of({{matrix_, copies_[i]}}), in_.slice(0, rows), out_.slice(0, rows),
                           Write::kSet);
    device_.finish();
  }

  double least_seconds(Path path, int matrices) {
    double least = INFINITY;
    for (const Stopwatch all; std::isinf(least) || all.seconds() < kTimingSeconds;) {
      const Stopwatch one;
      run(path, matrices);
      least = std::min(least, one.seconds() / matrices);
    }
    return least;
  }

  Device& device_;
  Matrix matrix_;
  std::unique_ptr<Buffer> memory_;
  Rows in_, out_;
  std::vector<Ref<std::byte>> copies_;
  Ref<std::byte> scratch_;
};

bool agree(const std::vector<float>& actual, const std::vector<float>& expected) {
  double error = 0, size = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(actual[i] - expected[i], 2);
    size += std::pow(expected[i], 2);
  }
  return std::sqrt(error / size) < kMostDifference;
}

std::string_view hold_trial(Device& gpu) {
  // The verdict outlasts this run's --threads.
  ThreadPool threads(usable_cores());
  const std::unique_ptr<Device> cpu = open_device(kCpuBackend, {threads});
  const bool is_timed = !gpu.info().has_own_memory();
  Workload on_gpu(gpu, is_timed ? kDecodeCopies : 1), on_cpu(*cpu, is_timed ? kDecodeCopies : 1);
  for (const Path path : {Path::kDecode, Path::kPrompt}) {
    if (!agree(on_gpu.results(path), on_cpu.results(path))) return kWrong;
  }
  return !is_timed || kLeastGain * on_gpu.seconds_per_token() < on_cpu.seconds_per_token() ? kPassed : kSlower;
}

}  // namespace

void require_passed_trial(Device& gpu, const DeviceSettings& settings) {
  const DeviceInfo& info = gpu.info();
  const std::filesystem::path path = note_path(settings.notes_folder, "trial", info.name + info.arithmetic);
  std::optional<std::string> verdict = read_note(path);
  if (!verdict) {
    verdict = hold_trial(gpu);
    try {
      write_note(path, *verdict);
    } catch (const Error& error) {
      // Only a timing could come out differently the next time.
      if (!info.has_own_memory() && verdict != kWrong) {
        fail("the timing of {} against the CPU cannot be remembered: {}; --device {} uses it anyway", info.name,
             error.what(), info.backend);
      }
    }
  }
  if (verdict == kSlower)
    fail("{} was no quicker than the CPU when it was timed; --device {} uses it anyway", info.name, info.backend);
  if (verdict != kPassed) fail("{} computed a test product wrongly; a newer driver may mend that", info.name);
}

}  // namespace sluice
