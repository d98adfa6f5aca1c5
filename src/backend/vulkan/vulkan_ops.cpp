#include "backend/vulkan/vulkan_ops.h"

#include <algorithm>
#include <bit>

#include "backend/vulkan/mixers.h"

namespace sluice::vulkan {
namespace {

constexpr size_t kLeastSegmentBytes = 64 * kKiB;

struct StreamScratch {
  StreamScratch(Arena& arena, const StreamsShape& shape, int rows, int block_bytes)
      : normed(arena.input_rows(rows, shape.joined_width(), block_bytes)),
        hidden(arena.input_rows(rows, shape.rank, block_bytes)),
        logits(arena.rows(rows, shape.joined_width())) {}

  Rows normed, hidden, logits;
};

class VulkanOps final : public Ops {
 public:
  explicit VulkanOps(Machine& machine)
      : machine_(machine),
        dispatcher_(machine.dispatcher),
        products_(machine.products),
        block_bytes_(rounded_block_bytes(machine.queues.context.level)),
        segment_memory_(machine.queues, 0, Use::kDevice) {}

  bool supports(const OpSpec& spec) const override {
    const auto* moe = std::get_if<MoeShape>(&spec);
    return is_within_limits(spec) && (!moe || (moe->experts <= kMostExperts && moe->per_token <= kMostRanks));
  }

  size_t scratch_bytes(std::span<const OpSpec> specs, PassSize size) const override {
    size_t bytes = 0;
    for (const OpSpec& spec : specs) {
      Arena arena;
      if (const auto* shape = std::get_if<DeltaNetShape>(&spec)) take_delta_steps(arena, *shape, size.slice_rows);
      if (const auto* shape = std::get_if<AttentionShape>(&spec))
        AttentionScratch::take(arena, *shape, size.slice_rows);
      if (const auto* shape = std::get_if<StreamsShape>(&spec))
        StreamScratch(arena, *shape, size.slice_rows, block_bytes_);
      if (const auto* shape = std::get_if<MlpShape>(&spec)) take_hidden(arena, size.rows, shape->width);
      if (const auto* shape = std::get_if<MoeShape>(&spec)) {
        take_hidden(arena, size.rows * shape->per_token, shape->width);
        take_hidden(arena, size.rows, shape->shared_width);
      }
      bytes = std::max(bytes, arena.used());
    }
    return bytes;
  }

  size_t group_bytes(const MoeShape& shape, int rows) const override {
    Arena arena;
    Grouping(arena, shape, rows);
    return arena.used();
  }

  void begin(Path path, std::span<const Segment> segments, PassSize size, Ref<std::byte> scratch) override {
    path_ = path;
    rounded_for_experts_.reset();
    slice_rows_ = size.slice_rows;
    scratch_ = scratch;
    write_segments(segments);
  }

  // A recording is cut into submissions by its attention's work, so it is made anew whenever the context has doubled.
  void replay(std::span<const int> key, FunctionRef<void()> body) override {
    constexpr size_t kShortContext = 4096;
    size_t positions = 0;
    for (const SegmentRows& one : segments_) positions += one.position;
    std::vector<int> own_key(key.begin(), key.end());
    own_key.push_back(static_cast<int>(std::bit_width(positions / kShortContext)));
    dispatcher_.replay(std::move(own_key), body);
  }

  void round(Rows /*rows*/) override {}

  void scale(Rows in, float factor, Rows out, Write write) override { scale_rows(dispatcher_, in, factor, out, write); }

  void rms_norm(const Norm& norm, Rows in, Rows out) override {
    if (!norms_combination(in) || !dispatcher_.take_back())
      return dispatcher_.run(for_whole_rows({"rms_norm"}, in.width),
                             RmsNormArguments{resolve(in), resolve(out), resolve(norm)}, {1, in.count});
    combination_.arguments.normed = resolve(out);
    combination_.arguments.norm = resolve(norm);
    dispatcher_.run(for_whole_rows({"combine_and_norm", combination_.kernel.constants}, in.width),
                    combination_.arguments, {1, in.count});
  }

  void convolve(const RowConvolution& convolution, Rows in, Rows out, Write write) override {
    dispatcher_.run(
        {"convolve"},
        ConvolveArguments{resolve(in), resolve(out), resolve(convolution.kernels.columns(convolution.first_kernel, 0)),
                          address_of(convolution.base), convolution.group, write == Write::kAdd},
        Grid::columns(in.width, in.count));
  }

  void linear(const Projection& projection, Rows in, Rows out, Write write) override {
    products_.project(projection, {path_, in, out, finish_of(write)});
  }

  void mlp(const MlpWeights& mlp, Rows in, Rows out, Write write) override {
    Arena arena(scratch_);
    const Products::MlpJob job{mlp, take_hidden(arena, in.count, mlp.gate.rows), out};
    bool is_rounded = false;
    products_.run_mlps(path_, in, is_rounded, {&job, 1}, write);
  }

  void read_streams(const StreamGate& gate, Rows streams, Rows gates, Rows out) override {
    for (int first = 0; first < out.count; first += slice_rows_) {
      const int count = std::min(slice_rows_, out.count - first);
      read_some_streams(gate, streams.slice(first, count), gates.slice(first, count), out.slice(first, count));
    }
  }

  void write_streams(const StreamsShape& shape, Rows branch, Rows gates, Rows streams) override {
    Grid grid = Grid::columns(shape.width, streams.count);
    grid.z = shape.count;
    dispatcher_.run({"write_streams"},
                    WriteStreamsArguments{resolve(branch.columns(0, shape.width)),
                                          resolve(gates.columns(shape.weights_start(), shape.count)), resolve(streams)},
                    grid);
  }

  void add_ngrams(const NgramMixer& mixer, Slice slice, Rows projected, Rows streams) override {
    vulkan::add_ngrams(dispatcher_, mixer, segments(slice), projected, streams);
  }

  void advance_ngrams(const NgramMixer& mixer, Slice slice, Rows projected) override {
    vulkan::advance_ngrams(dispatcher_, mixer, segments(slice), projected);
  }

  void delta_net(const DeltaNet& net, Slice slice, Rows projected, Rows out) override {
    run_delta_net(dispatcher_, path_, net, segments(slice), projected, scratch_, out.slice(0, slice.rows),
                  Outputs::kGated);
  }

  void advance_delta_nets(std::span<const DeltaNet> nets, Slice slice, Rows projected, int rows_apart,
                          Rows unused) override {
    for (int i = 0; i < std::ssize(nets); ++i) {
      run_delta_net(dispatcher_, path_, nets[i], segments(slice), projected.slice(i * rows_apart, slice.rows), scratch_,
                    unused.slice(0, slice.rows), Outputs::kIgnored);
    }
  }

  void attention(const Attention& attention, Slice slice, Rows projected, Rows rotation, Rows out) override {
    Arena arena(scratch_);
    vulkan::store_keys(dispatcher_, attention, segments(slice), projected, rotation, Queries::kPrepared);
    attend(dispatcher_, path_, attention, segments(slice), projected,
           AttentionScratch::take(arena, attention.shape, slice.rows), out.slice(0, slice.rows));
  }

  void store_keys(const Attention& attention, Slice slice, Rows projected, Rows rotation) override {
    vulkan::store_keys(dispatcher_, attention, segments(slice), projected, rotation, Queries::kIgnored);
  }

  void route(const Routing& routing) override {
    const MoeShape& shape = routing.shape;
    rounded_for_experts_.reset();
    dispatcher_.run({"route", {shape.experts, shape.per_token, shape.renormalize}},
                    RouteArguments{resolve(routing.logits.columns(0, shape.experts)), address_of(routing.experts),
                                   address_of(routing.weights), routing.scale},
                    {1, routing.logits.count, 1, 4.0 * routing.logits.count * shape.experts * shape.experts});
    if (path_ == Path::kDecode) return;
    Arena arena(routing.groups);
    const Grouping grouping(arena, shape, routing.logits.count);
    dispatcher_.run(
        {"group_choices"},
        GroupChoicesArguments{address_of(routing.experts), address_of(grouping.sorted), address_of(grouping.tiles),
                              shape.experts, routing.choices(), grouping.tile_count},
        {});
  }

  void experts(const ExpertLayout& layout, const ExpertSet& set, const Routing& routing, Rows in,
               Rows outputs) override {
    Arena arena(scratch_);
    const Rows hidden = take_hidden(arena, routing.choices(), routing.shape.width);
    const int present = set.all ? routing.shape.experts : static_cast<int>(set.some.size());
    const ExpertChoices choices{routing, present > 0 ? place_blobs(set, routing.shape.experts) : 0, present};
    std::vector<Products::MlpJob> jobs;
    if (present > 0) jobs.push_back({MlpWeights::of_expert(layout, {}), hidden, outputs, &choices});
    if (set.shared)
      jobs.push_back(
          {*set.shared, take_hidden(arena, in.count, set.shared->gate.rows), routing.shared_outputs(outputs)});
    // A layer's experts come in groups as the disk delivers them, and all take the same inputs.
    bool is_rounded = rounded_for_experts_ == in.precision;
    products_.run_mlps(path_, in, is_rounded, jobs, Write::kSet);
    if (is_rounded) rounded_for_experts_ = in.precision;
    // The host goes on to wait for the layer's other experts.
    if (!set.some.empty()) dispatcher_.flush();
  }

  // The next layer's norm usually follows, and one kernel does both with the same bits.
  void combine(const Routing& routing, Rows outputs, Rows sum, Write write) override {
    const bool has_shared = routing.shape.shared_width > 0;
    const Kernel kernel{"combine", {0, 0, routing.shape.per_token, has_shared}};
    const CombineArguments arguments{
        .outputs = resolve(outputs),
        .sum = resolve(sum),
        .shared_gates = has_shared ? resolve(routing.logits.columns(routing.shared_gate_column, 1)) : RowsAt{},
        .weights = address_of(routing.weights),
        .tokens = routing.logits.count,
        .scale = routing.scale,
        .adds = write == Write::kAdd};
    dispatcher_.hold_back([=, this] { dispatcher_.run(kernel, arguments, Grid::columns(sum.width, sum.count)); });
    combination_ = {kernel, arguments};
  }

 private:
  struct Combination {
    Kernel kernel;
    CombineArguments arguments{};
  };

  // Gives the kernel a workgroup that holds a whole row. It is large, so that each thread has few columns.
  Kernel for_whole_rows(Kernel kernel, int width) const {
    const int threads = dispatcher_.context().adapter.most_threads >= 512 ? 512 : 256;
    kernel.constants[0] = divide_up(width, threads);
    kernel.constants[1] = threads;
    return kernel;
  }

  bool norms_combination(Rows in) const {
    const CombineArguments& last = combination_.arguments;
    return last.sum.at == address_of(in.values) && last.sum.width == in.width && last.tokens == in.count;
  }

  Rows take_hidden(Arena& arena, int rows, int width) const { return arena.input_rows(rows, width, block_bytes_); }

  Segments segments(Slice slice) const { return Segments(segments_).subspan(slice.first_segment, slice.segments); }

  // They always start at the same address, so a recorded step finds the new ones. Their KV caches' allocations follow.
  void write_segments(std::span<const Segment> segments) {
    segments_.clear();
    if (segments.empty()) return;
    std::vector<SegmentAt> records;
    std::vector<Address> kv_blocks;
    for (const Segment& segment : segments) {
      const auto* kv = static_cast<const DeviceBuffer*>(segment.kv.buffer);
      const auto* pages = dynamic_cast<const CacheBuffer*>(kv);
      const auto* recurrent = static_cast<const DeviceBuffer*>(segment.recurrent.buffer);
      records.push_back({.recurrent = recurrent && !recurrent->is_empty() ? address_of(segment.recurrent) : 0,
                         .kv_blocks = sizeof(SegmentAt) * segments.size() + sizeof(Address) * kv_blocks.size(),
                         .block_pages = pages ? static_cast<int>(pages->pieces_per_allocation()) : INT32_MAX,
                         .position = segment.position,
                         .draft_tokens = segment.draft_tokens});
      if (kv) std::ranges::copy(kv->addresses_from(segment.kv.offset), std::back_inserter(kv_blocks));
    }
    std::vector<std::byte> bytes(sizeof(SegmentAt) * records.size() + sizeof(Address) * kv_blocks.size());
    segment_memory_.resize(std::max(kLeastSegmentBytes, std::bit_ceil(bytes.size())));
    const Address start = address_of(start_of(segment_memory_));
    for (size_t i = 0; i < segments.size(); ++i) {
      records[i].kv_blocks += start;
      segments_.push_back(
          {start + i * sizeof(SegmentAt), segments[i].first_row, segments[i].rows, segments[i].position});
    }
    std::ranges::copy(std::as_bytes(std::span(kv_blocks)),
                      std::ranges::copy(std::as_bytes(std::span(records)), bytes.begin()).out);
    machine_.transfers.write(start_of(segment_memory_), bytes);
  }

  Address place_blobs(const ExpertSet& set, int experts) {
    std::vector<Address> blobs(experts);
    for (const ExpertView& expert : set.some) blobs[expert.id] = address_of(expert.blob);
    for (int id = 0; set.all && id < experts; ++id) blobs[id] = address_of(set.all + id * set.stride);
    return dispatcher_.place_table(std::as_bytes(std::span(blobs)));
  }

  void read_some_streams(const StreamGate& gate, Rows streams, Rows gates, Rows out) {
    const StreamsShape& shape = gate.shape;
    Arena arena(scratch_);
    const StreamScratch scratch(arena, shape, out.count, block_bytes_);
    const NormAt norm{address_of(gate.norm.gain), gate.norm.epsilon, 1.0F / static_cast<float>(shape.count)};
    dispatcher_.run(for_whole_rows({"rms_norm"}, shape.width),
                    RmsNormArguments{resolve(streams.columns(0, shape.width)), resolve(scratch.normed), norm},
                    {shape.count, out.count});
    const Rows normed = scratch.normed.with(streams.precision);
    std::vector<Products::Term> terms{{gate.down.matrices[0], {path_, normed, scratch.hidden, kFinishSilu}}};
    if (gate.down.count > 1)
      terms.push_back({gate.down.matrices[1], {path_, normed, gates.columns(shape.weights_start(), shape.count)}});
    products_.multiply(terms);
    products_.project(gate.up, {path_, scratch.hidden.with(streams.precision), scratch.logits});
    dispatcher_.run({"mix_streams"},
                    MixStreamsArguments{resolve(normed), resolve(scratch.logits), resolve(out.columns(0, shape.width)),
                                        shape.count, gate.norm.scale},
                    Grid::columns(shape.width, out.count));
  }

  Machine& machine_;
  Dispatcher& dispatcher_;
  Products& products_;
  const int block_bytes_;
  WholeBuffer segment_memory_;
  std::vector<SegmentRows> segments_;
  Combination combination_;  // The last one.
  std::optional<Precision> rounded_for_experts_;
  Path path_ = Path::kPrompt;
  int slice_rows_ = 0;
  Ref<std::byte> scratch_;  // Each operation lays out its own there.
};

}  // namespace

void scale_rows(Dispatcher& dispatcher, Rows in, float factor, Rows out, Write write) {
  dispatcher.run({"scale"}, ScaleArguments{resolve(in), resolve(out), factor, write == Write::kAdd},
                 Grid::columns(in.width, in.count));
}

std::unique_ptr<Ops> make_ops(Machine& machine) { return std::make_unique<VulkanOps>(machine); }

}  // namespace sluice::vulkan
