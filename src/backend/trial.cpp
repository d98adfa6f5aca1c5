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

// From -1 to 1.
void write_noise(Device& device, Rows rows) {
  std::minstd_rand random(1);
  std::vector<float> values(static_cast<size_t>(rows.count) * rows.stride);
  for (float& value : values) value = static_cast<float>(random() % 2001) / 1000 - 1;
  device.write(rows.values, std::as_bytes(std::span(values)));
}

std::vector<float> read_rows(Device& device, Rows rows) {
  std::vector<float> values(static_cast<size_t>(rows.count) * rows.stride);
  device.read(std::as_writable_bytes(std::span(values)), rows.values);
  return values;
}

// `lay_out` runs twice: to measure, and on the memory.
std::unique_ptr<Buffer> allocate(Device& device, FunctionRef<void(Arena&)> lay_out) {
  Arena arena;
  lay_out(arena);
  std::unique_ptr<Buffer> memory = device.create_buffer(arena.used());
  memory->resize(arena.used());
  arena = Arena(start_of(*memory));
  lay_out(arena);
  return memory;
}

// The same seeded product, on either device.
class Workload {
 public:
  Workload(Device& device, int copies) : device_(device), matrix_(make_matrix(kTrialFormat, kTrialSize, kTrialSize)) {
    memory_ = allocate(device, [&](Arena& arena) { lay_out(arena, copies); });
    std::minstd_rand random(1);
    std::vector<std::byte> panels(matrix_.bytes);
    for (std::byte& byte : panels) byte = static_cast<std::byte>(random() >> 8);
    std::array<float, 2 * kPanelRows> scales_and_biases;
    for (int i = 0; i < 2 * kPanelRows; ++i) scales_and_biases[i] = i < kPanelRows ? 0.01F : -0.075F;
    for (size_t block = 0; block < panels.size(); block += matrix_.block_bytes)
      std::ranges::copy(std::as_bytes(std::span(scales_and_biases)), &panels[block]);
    for (const Ref<std::byte> copy : copies_) device.write(copy, panels);
    write_noise(device, in_);
  }

  std::vector<float> results(Path path, Precision precision) {
    round_to(precision);
    run(path, 1);
    return read_rows(device_, out_.slice(0, rows_of(path)));
  }

  // For one matrix, and one token of the answer with its share of the prompt.
  double seconds_per_token() {
    round_to(Precision::kCoarse);  // As most layers do.
    return least_seconds(Path::kDecode, kDecodeCopies) +
           least_seconds(Path::kPrompt, 4) * kPromptTokensPerAnswerToken / kPromptRows;
  }

 private:
  static int rows_of(Path path) { return path == Path::kPrompt ? kPromptRows : 1; }

  void lay_out(Arena& arena, int copies) {
    in_ = arena.input_rows(kPromptRows, kTrialSize, device_.info().block_bytes);
    out_ = arena.rows(kPromptRows, kTrialSize);
    copies_.resize(copies);
    for (Ref<std::byte>& copy : copies_) copy = arena.take<std::byte>(matrix_.bytes);
    scratch_ = arena.take<std::byte>(device_.ops().scratch_bytes({}, {kPromptRows, kPromptRows}));
  }

  void round_to(Precision precision) {
    in_ = in_.with(precision);
    device_.ops().round(in_);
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

// A seeded prompt of two pages, and then one decode step.
std::array<std::vector<float>, 2> attention_results(Device& device) {
  constexpr AttentionShape kShape{.heads = 16, .kv_heads = 2, .head_size = 256, .scale = 0.25F};
  constexpr int kRows = 2 * kPagePositions + 1, kRotatedColumns = 64;
  constexpr size_t kHeadBytes = kv_head_bytes(KvType::kF16, kShape.head_size);
  const Attention attention{.shape = kShape,
                            .k_start = kShape.k_start(),
                            .v_start = kShape.v_start(),
                            .padded_size = kShape.head_size,
                            .page_bytes = kShape.kv_heads * kHeadBytes,
                            .head_bytes = kHeadBytes};
  const size_t kv_bytes = divide_up(kRows, kPagePositions) * attention.page_bytes;
  Rows projected, rotation, out;
  Ref<std::byte> kv, scratch;
  const std::unique_ptr<Buffer> memory = allocate(device, [&](Arena& arena) {
    projected = arena.rows(kRows, kShape.in_width());
    rotation = arena.rows(kRows, kRotatedColumns);
    out = arena.input_rows(kRows, kShape.out_width(), device.info().block_bytes);
    kv = arena.take<std::byte>(kv_bytes);
    scratch = arena.take<std::byte>(device.ops().scratch_bytes(std::array{OpSpec(kShape)}, {kRows, kRows}));
  });
  write_noise(device, projected);
  write_noise(device, rotation);
  device.clear(kv, kv_bytes);
  const auto attend = [&](Path path, int first, int rows) {
    const Segment segment{{}, kv, first, 0, rows};
    device.ops().begin(path, {&segment, 1}, {rows, rows}, scratch);
    device.ops().attention(attention, {0, 1, 0, rows}, projected.slice(first, rows), rotation.slice(first, rows),
                           out.slice(first, rows));
    return read_rows(device, out.slice(first, rows));
  };
  return {attend(Path::kPrompt, 0, kRows - 1), attend(Path::kDecode, kRows - 1, 1)};
}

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
  if (!std::ranges::equal(attention_results(gpu), attention_results(*cpu), agree)) return kWrong;
  Workload on_gpu(gpu, is_timed ? kDecodeCopies : 1), on_cpu(*cpu, is_timed ? kDecodeCopies : 1);
  for (const Precision precision : {Precision::kFine, Precision::kCoarse}) {
    for (const Path path : {Path::kDecode, Path::kPrompt}) {
      if (!agree(on_gpu.results(path, precision), on_cpu.results(path, precision))) return kWrong;
    }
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
  if (verdict == kSlower) {
    throw NoQuickerThanCpu(fmt::format("{} was no quicker than the CPU when it was timed; --device {} uses it anyway",
                                       info.name, info.backend));
  }
  if (verdict != kPassed) fail("{} gave wrong results in a trial; a newer driver may mend that", info.name);
}

}  // namespace sluice
