#include "backend/cuda/cuda_ops.h"

#include <algorithm>
#include <map>
#include <vector>

#include "backend/cuda/operations.h"
#include "base/io/file.h"

namespace sluice {
namespace {

using cuda::check;
using raw::resolve;

// Up to so many, reading the shared expert once for each row costs less than its own kernels.
constexpr int kMostRowsBesideShared = 16;
constexpr size_t kMaxGraphs = 512;

// Gate and up side by side, and the rounded copy of their product.
cuda::Input take_hidden(raw::Arena& arena, int rows, int width) {
  const int up_start = round_up(width, kPanelRows);
  raw::Rows hidden = arena.rows(rows, 2 * up_start);
  hidden.width = width;
  hidden.rounded_stride = divide_up(width, kBlockColumns) * static_cast<int>(sizeof(cuda::WideBlock));
  hidden.rounded = arena.take<std::byte>(static_cast<size_t>(rows) * hidden.rounded_stride);
  return {hidden, up_start};
}

// Blobs are whole disk blocks, and lie in one buffer.
cuda::ExpertTable list_experts(std::span<const ExpertView> experts) {
  std::vector<ExpertView> sorted(experts.begin(), experts.end());
  std::ranges::sort(sorted, {}, &ExpertView::id);
  cuda::ExpertTable table{resolve(start_of(*sorted[0].blob.buffer)), kDiskBlock};
  for (const ExpertView& expert : sorted) {
    table.ids[table.listed] = static_cast<uint16_t>(expert.id);
    table.places[table.listed++] = static_cast<uint32_t>(expert.blob.offset / kDiskBlock);
  }
  return table;
}

bool have_one_form(const Mlp& first, const MlpWeights& second) {
  return first.gate.rows == second.gate.rows && first.gate.format == second.gate.format &&
         first.up.format == second.up.format && first.down.format == second.down.format;
}

cuda::Grouping grouping_of(const Routing& routing) {
  raw::Arena arena(resolve(routing.groups));
  return cuda::Grouping::take(arena, routing.shape, routing.logits.count);
}

cuda::ExpertSelection select(const Routing& routing, const cuda::ExpertTable& table) {
  return {.experts = resolve(routing.experts),
          .tokens = routing.logits.count,
          .ranks = routing.shape.per_token,
          .grouping = grouping_of(routing),
          .table = table};
}

class CudaOps final : public Ops {
 public:
  explicit CudaOps(cuda::Queue queue) : queue_(queue) {}

  bool supports(const OpSpec& spec) const override { return is_within_limits(spec); }

  size_t scratch_bytes(std::span<const OpSpec> specs, PassSize size) const override {
    raw::Arena start;
    start.take<raw::Segment>(size.rows);
    size_t bytes = start.used();
    for (const OpSpec& spec : specs) {
      raw::Arena arena = start;
      if (const auto* shape = std::get_if<DeltaNetShape>(&spec))
        cuda::take_delta_net_scratch(arena, *shape, size.slice_rows);
      if (const auto* shape = std::get_if<AttentionShape>(&spec))
        cuda::AttentionScratch::take(arena, *shape, size.slice_rows);
      if (const auto* shape = std::get_if<StreamsShape>(&spec))
        cuda::StreamScratch::take(arena, *shape, size.slice_rows);
      if (const auto* shape = std::get_if<MlpShape>(&spec)) take_hidden(arena, size.rows, shape->width);
      if (const auto* shape = std::get_if<MoeShape>(&spec))
        take_hidden(arena, size.rows * shape->per_token + std::min(size.rows, kMostRowsBesideShared), shape->width);
      bytes = std::max(bytes, arena.used());
    }
    return bytes;
  }

  size_t group_bytes(const MoeShape& shape, int rows) const override {
    raw::Arena arena;
    cuda::Grouping::take(arena, shape, rows);
    return arena.used();
  }

  void begin(Path path, std::span<const Segment> segments, PassSize size, Ref<std::byte> scratch) override {
    cuda::use_gpu(queue_.gpu);
    path_ = path;
    slice_rows_ = size.slice_rows;
    scratch_ = raw::Arena(resolve(scratch));
    segments_ = scratch_.take<raw::Segment>(size.rows);
    // From pageable memory, the call returns once the bytes are staged.
    check(cudaMemcpyAsync(segments_, resolve(segments).data(), segments.size() * sizeof(raw::Segment),
                          cudaMemcpyHostToDevice, queue_.stream),
          "copying");
  }

  void replay(std::span<const int> key, FunctionRef<void()> body) override {
    std::vector<int> own_key(key.begin(), key.end());
    auto graph = graphs_.find(own_key);
    if (graph == graphs_.end()) {
      if (graphs_.size() == kMaxGraphs) graphs_.clear();
      graph = graphs_.emplace(std::move(own_key), record(body)).first;
    }
    check(cudaGraphLaunch(graph->second.get(), queue_.stream), "replaying a graph");
  }

  void round(Rows rows) override {
    if (rows.rounded) cuda::round_rows(queue(), {resolve(rows)});
  }

  void scale(Rows in, float factor, Rows out, Write write) override {
    cuda::scale(queue(), resolve(in), factor, resolve(out), write);
    round(out);
  }

  void rms_norm(const Norm& norm, Rows in, Rows out) override {
    if (!held_ || held_->write != Write::kAdd || held_->sum.values != resolve(in.values) ||
        held_->sum.count != in.count)
      return cuda::rms_norm(queue(), resolve(norm), resolve(in), resolve(out));
    cuda::combine_and_norm(queue_, held_->routing, held_->outputs, held_->sum, resolve(norm), resolve(out));
    held_.reset();
  }

  void convolve(const RowConvolution& convolution, Rows in, Rows out, Write write) override {
    cuda::convolve(queue(), resolve(convolution), resolve(in), resolve(out), write);
    round(out);
  }

  void linear(const Projection& projection, Rows in, Rows out, Write write) override {
    cuda::multiply(queue(), path_, resolve(projection), {}, {resolve(in)}, resolve(out), write);
  }

  void mlp(const MlpWeights& mlp, Rows in, Rows out, Write write) override {
    run_mlp(resolve(mlp), {}, in, out, write);
  }

  void read_streams(const StreamGate& gate, Rows streams, Rows gates, Rows out) override {
    std::optional<cuda::StreamWrite> pending;
    if (held_write_ && held_write_->streams.values == resolve(streams.values) &&
        held_write_->streams.count == streams.count && streams.count <= slice_rows_)
      pending.swap(held_write_);
    raw::Arena arena = scratch_;
    cuda::read_streams(queue(), path_, resolve(gate), resolve(streams), resolve(gates),
                       cuda::StreamScratch::take(arena, gate.shape, slice_rows_), pending ? &*pending : nullptr,
                       resolve(out));
  }

  // It takes in a combination that was held back, and is held back itself for the read that usually follows.
  void write_streams(const StreamsShape& shape, Rows branch, Rows gates, Rows streams) override {
    cuda::StreamWrite write{shape, resolve(branch), resolve(gates), resolve(streams)};
    if (held_ && held_->write == Write::kSet && held_->sum.values == write.branch.values &&
        held_->sum.count == branch.count) {
      write.routing = held_->routing;
      write.expert_outputs = held_->outputs;
      held_.reset();
    }
    queue();
    held_write_ = write;
    if (!is_recording_) queue();
  }

  void add_ngrams(const NgramMixer& mixer, Slice slice, Rows projected, Rows streams) override {
    cuda::add_ngrams(queue(), resolve(mixer), segments(slice), resolve(projected), resolve(streams));
  }

  void advance_ngrams(const NgramMixer& mixer, Slice slice, Rows projected) override {
    cuda::advance_ngrams(queue(), resolve(mixer), segments(slice), resolve(projected));
  }

  void delta_net(const DeltaNet& net, Slice slice, Rows projected, Rows out) override {
    raw::Arena arena = scratch_;
    cuda::delta_net(queue(), path_, resolve(net), segments(slice), resolve(projected),
                    cuda::take_delta_net_scratch(arena, net.shape, slice_rows_), resolve(out));
  }

  void advance_delta_nets(std::span<const DeltaNet> nets, Slice slice, Rows projected, int rows_apart,
                          Rows /*unused*/) override {
    cuda::advance_delta_nets(queue(), resolve(nets), segments(slice), resolve(projected), rows_apart);
  }

  void attention(const Attention& attention, Slice slice, Rows projected, Rows rotation, Rows out) override {
    raw::Arena arena = scratch_;
    cuda::attention(queue(), path_, resolve(attention), segments(slice), resolve(projected), resolve(rotation),
                    cuda::AttentionScratch::take(arena, attention.shape, slice_rows_), resolve(out));
    if (path_ == Path::kPrompt) round(out);
  }

  void store_keys(const Attention& attention, Slice slice, Rows projected, Rows rotation) override {
    cuda::store_keys(queue(), resolve(attention), segments(slice), resolve(projected), resolve(rotation));
  }

  void route(const Routing& routing) override {
    cuda::route(queue(), resolve(routing));
    if (path_ == Path::kPrompt) cuda::group_choices(queue(), resolve(routing), grouping_of(routing));
  }

  void fetch_experts(const ExpertFetch& fetch, const Routing& routing) override {
    cuda::fetch_experts(queue(), fetch, resolve(routing));
  }

  void experts(const ExpertLayout& layout, const ExpertSet& set, const Routing& routing, Rows in,
               Rows outputs) override {
    // A shared expert of the others' form becomes one more choice of each row.
    if (set.shared && set.all && path_ == Path::kDecode && in.count <= kMostRowsBesideShared &&
        have_one_form(layout.matrices, *set.shared)) {
      cuda::ExpertSelection selection = select(routing, {resolve(set.all), set.stride});
      selection.has_shared = true;
      return run_mlp(resolve(*set.shared), selection, in, outputs, Write::kSet);
    }
    if (set.shared) mlp(*set.shared, in, routing.shared_outputs(outputs), Write::kSet);
    const auto run = [&](const cuda::ExpertTable& table) {
      run_mlp(layout.matrices, select(routing, table), in, outputs.slice(0, routing.choices()), Write::kSet);
    };
    if (set.all) run({resolve(set.all), set.stride});
    constexpr size_t kListed = cuda::ExpertTable::kMaxListed;
    for (size_t first = 0; first < set.some.size(); first += kListed)
      run(list_experts(set.some.subspan(first, std::min(kListed, set.some.size() - first))));
  }

  // The next layer's norm usually follows, and one kernel does both with the same bits. While a graph is recorded,
  // nothing else can look at the sum, so this waits to see.
  void combine(const Routing& routing, Rows outputs, Rows sum, Write write) override {
    queue();
    held_ = Combination{resolve(routing), resolve(outputs), resolve(sum), write};
    if (!is_recording_) queue();
  }

 private:
  struct Combination {
    raw::Routing routing;
    raw::Rows outputs;
    raw::Rows sum;
    Write write;
  };

  // With whatever was held back queued first.
  const cuda::Queue& queue() {
    if (const std::optional<Combination> held = std::exchange(held_, std::nullopt))
      cuda::combine(queue_, held->routing, held->outputs, held->sum, held->write);
    if (const std::optional<cuda::StreamWrite> held = std::exchange(held_write_, std::nullopt))
      cuda::write_streams(queue_, *held);
    return queue_;
  }

  cuda::Segments segments(Slice slice) const { return {segments_ + slice.first_segment, slice.segments}; }

  void run_mlp(const Mlp& mlp, cuda::ExpertSelection selection, Rows in, Rows out, Write write) {
    raw::Arena arena = scratch_;
    const cuda::Input hidden = take_hidden(arena, out.count, mlp.gate.rows);
    selection.offsets[1] = mlp.gate.bytes;
    cuda::multiply(queue(), path_, raw::Projection::of({mlp.gate, mlp.up}), selection, {resolve(in)}, hidden.rows,
                   Write::kSet);
    if (path_ == Path::kPrompt && mlp.down.format.bits != 0)
      selection.experts ? cuda::round_chosen_rows(queue_, selection, hidden) : cuda::round_rows(queue_, hidden);
    selection.offsets[0] = mlp.gate.bytes + mlp.up.bytes;
    cuda::multiply(queue_, path_, raw::Projection::of({mlp.down}), selection, hidden, resolve(out), write);
  }

  cuda::Owned<cudaGraphExec_t> record(FunctionRef<void()> body) {
    check(cudaStreamBeginCapture(queue_.stream, cudaStreamCaptureModeThreadLocal), "recording a graph");
    cudaGraph_t graph = nullptr;
    is_recording_ = true;
    try {
      body();
      queue();
    } catch (...) {
      is_recording_ = false;
      held_.reset();
      held_write_.reset();
      if (cudaStreamEndCapture(queue_.stream, &graph) == cudaSuccess) cudaGraphDestroy(graph);
      throw;
    }
    is_recording_ = false;
    check(cudaStreamEndCapture(queue_.stream, &graph), "recording a graph");
    const cuda::Owned<cudaGraph_t> recorded(graph, cudaGraphDestroy);
    cudaGraphExec_t executable = nullptr;
    check(cudaGraphInstantiate(&executable, graph, 0), "recording a graph");
    return {executable, cudaGraphExecDestroy};
  }

  cuda::Queue queue_;
  std::map<std::vector<int>, cuda::Owned<cudaGraphExec_t>> graphs_;
  bool is_recording_ = false;
  std::optional<Combination> held_;
  std::optional<cuda::StreamWrite> held_write_;  // Never beside the other.
  Path path_ = Path::kPrompt;
  int slice_rows_ = 0;
  raw::Segment* segments_ = nullptr;
  raw::Arena scratch_;  // After the segments. Each operation lays out its own there.
};

}  // namespace

std::unique_ptr<Ops> make_cuda_ops(cuda::Queue queue) { return std::make_unique<CudaOps>(queue); }

}  // namespace sluice
