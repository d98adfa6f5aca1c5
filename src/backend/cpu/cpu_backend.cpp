#include "backend/cpu/cpu_backend.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "backend/cpu/input_recorder.h"
#include "backend/cpu/operations.h"
#include "base/error.h"

namespace sluice {
namespace cpu {

void Machine::for_each_row(int rows, FunctionRef<void(int)> step) const {
  constexpr int kTaskRows = 4;
  pool.run(divide_up(rows, kTaskRows), [&](int task) {
    for (int row = task * kTaskRows; row < std::min(rows, (task + 1) * kTaskRows); ++row) step(row);
  });
}

void Machine::quantize(Rows rows) const {
  for_each_row(rows.count,
               [&](int row) { kernels.quantize(rows.row(row), rows.width, rows.precision, blocks_of(rows, row)); });
}

float inverse_rms(const Kernels& kernels, const float* values, int count, float epsilon) {
  return 1 / std::sqrt(kernels.sum_of_squares(values, count) / static_cast<float>(count) + epsilon);
}

float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }

namespace {

constexpr int kSliceRows = 256;
constexpr size_t kStackBytes = 256 * kKiB;  // More than any task touches.

// Ties go to the lower id. Even logits that are not numbers give distinct, valid ids.
void route_row(const MoeShape& shape, const float* logits, int32_t* experts, float* weights) {
  int chosen = 0;
  for (int expert = 0; expert < shape.experts; ++expert) {
    if (chosen == shape.per_token && !(logits[expert] > logits[experts[chosen - 1]])) continue;
    int rank = chosen < shape.per_token ? chosen++ : chosen - 1;
    for (; rank > 0 && logits[expert] > logits[experts[rank - 1]]; --rank) experts[rank] = experts[rank - 1];
    experts[rank] = expert;
  }
  const float peak = logits[experts[0]];
  float total = 0;
  for (int rank = 0; rank < chosen; ++rank) total += weights[rank] = std::exp(logits[experts[rank]] - peak);
  if (!shape.renormalize) {
    total = 0;
    for (int expert = 0; expert < shape.experts; ++expert) total += std::exp(logits[expert] - peak);
  }
  for (int rank = 0; rank < chosen; ++rank) weights[rank] /= total;
}

void convolve_row(const RowConvolution& convolution, Rows in, int row, Write write, float* out) {
  const int groups = in.width / convolution.group;
  if (write == Write::kSet) std::fill_n(out, in.width, 0.0F);
  for (int tap = 0; tap <= std::min(row, 1); ++tap) {
    const float* kernels = convolution.kernels.row(row) + convolution.first_kernel + tap * groups;
    for (int i = 0; i < in.width; ++i)
      out[i] += (convolution.base[tap * in.width + i] + kernels[i / convolution.group]) * in.row(row - tap)[i];
  }
}

struct Scratch {
  Rows hidden;
  AttentionScratch attention{};
  int* choices = nullptr;  // Indices into Routing::experts, sorted by expert.
  ProductRow* rows = nullptr;

  static Scratch take(Arena& arena, const ModelConfig& config, PassSize size) {
    const int choices = size.rows * std::max(1, config.moe.per_token);
    return {mlp_scratch(arena, std::max({config.mlp_width, config.moe.width, config.moe.shared_width}), choices),
            AttentionScratch::take(arena, config.attention, size.slice_rows), arena.take<int>(choices),
            arena.take<ProductRow>(choices)};
  }
};

class CpuBackend final : public Backend {
 public:
  CpuBackend(int threads, const Kernels& kernels, InputRecorder* recorder)
      : recorder_(recorder),
        pool_(threads),
        machine_{kernels, pool_, patterns_},
        device_{.name = fmt::format("CPU ({}, {} thread{})", kernels.name, threads, threads == 1 ? "" : "s"),
                .granule = HostRegion::kGranule,
                .host_bytes = threads * kStackBytes,
                .slice_rows = kSliceRows,
                .block_bytes = sizeof(ActivationBlock)} {}

  const DeviceInfo& device() const override { return device_; }
  ThreadPool* threads() override { return &pool_; }

  std::unique_ptr<Region> reserve(size_t max_bytes) override { return std::make_unique<HostRegion>(max_bytes); }
  void write(void* target, std::span<const std::byte> source) override {
    std::ranges::copy(source, static_cast<std::byte*>(target));
  }
  void read(std::span<std::byte> target, const void* source) override {
    std::copy_n(static_cast<const std::byte*>(source), target.size(), target.data());
  }
  const void* view(const void* source, size_t) override { return source; }
  void clear(void* target, size_t bytes) override { std::memset(target, 0, bytes); }
  void finish() override {}

  size_t scratch_bytes(const ModelConfig& config, PassSize size) const override {
    Arena arena;
    Scratch::take(arena, config, size);
    return arena.used();
  }

  void begin(Path, std::span<const Segment> segments, const ModelConfig& config, PassSize size,
             std::byte* scratch) override {
    segments_.assign(segments.begin(), segments.end());
    Arena arena(scratch);
    scratch_ = Scratch::take(arena, config, size);
  }

  void rms_norm(const Norm& norm, Rows in, Rows out) override {
    const Kernels& kernels = machine_.kernels;
    machine_.for_each_row(in.count, [&](int row) {
      kernels.scale(in.row(row), inverse_rms(kernels, in.row(row), in.width, norm.epsilon), norm.gain, in.width,
                    out.row(row));
      kernels.quantize(out.row(row), in.width, out.precision, blocks_of(out, row));
    });
  }

  void copy(Rows in, Rows out) override {
    machine_.for_each_row(in.count, [&](int row) { std::copy_n(in.row(row), in.width, out.row(row)); });
    if (out.rounded) machine_.quantize(out);
  }

  void convolve(const RowConvolution& convolution, Rows in, Rows out, Write write) override {
    machine_.for_each_row(in.count, [&](int row) { convolve_row(convolution, in, row, write, out.row(row)); });
    if (out.rounded) machine_.quantize(out);
  }

  void linear(const Projection& projection, Rows in, Rows out, Write write) override {
    for (int i = 0; i < projection.count; ++i) record(projection.matrices[i], in);
    project(machine_, projection, in, out, write);
  }

  void mlp(const Mlp& mlp, Rows in, Rows out, Write write) override {
    for (int row = 0; row < in.count; ++row) scratch_.rows[row] = {in.row(row), blocks_of(in, row), out.row(row)};
    const MlpJob job{
        mlp, {scratch_.rows, static_cast<size_t>(in.count)}, recorder_ ? &recorder_->of_matrix(mlp.down) : nullptr};
    record(mlp.gate, in);
    record(mlp.up, in);
    run_mlps(machine_, {&job, 1}, scratch_.hidden.with(in.precision), write);
  }

  void delta_net(const DeltaNet& net, Slice slice, Rows projected, Rows out) override {
    run_delta_net(machine_, net, segments(slice), projected, out);
  }

  void attention(const Attention& attention, Slice slice, Rows projected, Rows rotation, Rows out) override {
    run_attention(machine_, attention, segments(slice), projected, rotation, scratch_.attention, out);
  }

  void store_keys(const Attention& attention, Slice slice, Rows projected, Rows rotation) override {
    cpu::store_keys(machine_, attention, segments(slice), projected, rotation);
  }

  void route(const Routing& routing) override {
    const int ranks = routing.shape.per_token;
    machine_.for_each_row(routing.logits.count, [&](int row) {
      route_row(routing.shape, routing.logits.row(row), routing.experts + row * ranks, routing.weights + row * ranks);
    });
    const int choices = routing.logits.count * ranks;
    first_choices_.assign(routing.shape.experts + 1, 0);
    for (int choice = 0; choice < choices; ++choice) ++first_choices_[routing.experts[choice]];
    std::partial_sum(first_choices_.begin(), first_choices_.end(), first_choices_.begin());
    for (int choice = choices - 1; choice >= 0; --choice)
      scratch_.choices[--first_choices_[routing.experts[choice]]] = choice;
  }

  void experts(const ExpertLayout& layout, const ExpertSet& set, const Routing& routing, Rows in, Rows parts) override {
    jobs_.clear();
    const auto add_job = [&](int expert, const std::byte* blob) {
      const std::span rows(scratch_.rows + first_choices_[expert], scratch_.rows + first_choices_[expert + 1]);
      const int* choice = scratch_.choices + first_choices_[expert];
      for (ProductRow& row : rows) {
        const int token = *choice / routing.shape.per_token;
        row = {in.row(token), blocks_of(in, token), parts.row(*choice++)};
      }
      if (rows.empty()) return;
      jobs_.push_back({layout.at(blob), rows});
      if (!recorder_) return;
      ExpertInputs& inputs = recorder_->of_expert(layout, expert);
      for (const ProductRow& row : rows) inputs.input.add(row.values);
      jobs_.back().hidden_squares = &inputs.hidden;
    };
    for (const ExpertView& expert : set.some) add_job(expert.id, expert.blob);
    for (int expert = 0; set.all && expert < routing.shape.experts; ++expert)
      add_job(expert, set.all + expert * set.stride);
    run_mlps(machine_, jobs_, scratch_.hidden.with(in.precision), Write::kSet);
  }

  void combine(const Routing& routing, Rows parts, Rows shared, Rows sum) override {
    const int ranks = routing.shape.per_token;
    machine_.for_each_row(sum.count, [&](int row) {
      for (int choice = row * ranks; choice < (row + 1) * ranks; ++choice) {
        machine_.kernels.add_scaled(parts.row(choice), routing.weights[choice], sum.width, sum.row(row));
      }
      if (routing.shape.shared_width == 0) return;
      const float gate = sigmoid(routing.logits.row(row)[routing.shared_gate_column]);
      machine_.kernels.add_scaled(shared.row(row), gate, sum.width, sum.row(row));
    });
  }

 private:
  void record(const Matrix& matrix, Rows in) const {
    for (int row = 0; recorder_ && row < in.count; ++row) recorder_->of_matrix(matrix).add(in.row(row));
  }

  std::span<const Segment> segments(Slice slice) const {
    return std::span(segments_).subspan(slice.first_segment, slice.segments);
  }

  InputRecorder* recorder_;
  ThreadPool pool_;
  PatternChooser patterns_;
  Machine machine_;
  DeviceInfo device_;
  std::vector<Segment> segments_;
  Scratch scratch_;
  std::vector<int> first_choices_;  // Where each expert's run of Scratch::choices starts.
  std::vector<MlpJob> jobs_;
};

}  // namespace
}  // namespace cpu

std::unique_ptr<Backend> make_cpu_backend(int threads, std::string_view highest_isa, InputRecorder* recorder) {
  return std::make_unique<cpu::CpuBackend>(threads, *cpu::supported_kernels(highest_isa).front(), recorder);
}

}  // namespace sluice
