#pragma once

#include <span>
#include <variant>

#include "backend/operands.h"
#include "base/function_ref.h"

namespace sluice {

// What a model asks of a back end: an operation's shape, a format of weights, or one of the KV cache.
using OpSpec =
    std::variant<AttentionShape, DeltaNetShape, MlpShape, MoeShape, StreamsShape, NgramShape, Format, KvType>;

// Whether the spec keeps to the limits of formats/layout, for all of which the CPU has kernels.
bool is_within_limits(const OpSpec& spec);
std::string describe(const OpSpec& spec);

// The most rows that a pass, and one slice of it, can have.
struct PassSize {
  int rows = 0;
  int slice_rows = 0;
};

// A decoder's operations. They are coarse, and queued in order; Device says how to wait for them.
// An operation that writes rows which have room for a rounded copy keeps that current, except for linear() and mlp().
class Ops {
 public:
  virtual ~Ops() = default;

  virtual bool supports(const OpSpec& spec) const = 0;
  // For a pass that runs these operations.
  virtual size_t scratch_bytes(std::span<const OpSpec> specs, PassSize size) const = 0;
  // Of Routing::groups.
  virtual size_t group_bytes(const MoeShape& shape, int rows) const = 0;

  // Starts a pass. Slices name some of `segments`, and `scratch` is the back end's until the next pass.
  virtual void begin(Path path, std::span<const Segment> segments, PassSize size, Ref<std::byte> scratch) = 0;
  // May record `body` once and replay it whenever `key` comes again, so `body` only queues operations, and
  // `key` must settle everything about them but the segments' sequences and positions.
  virtual void replay(std::span<const int> /*key*/, FunctionRef<void()> body) { body(); }

  // For rows that the host has written.
  virtual void round(Rows rows) = 0;
  // out = in * factor, or out += in * factor
  virtual void scale(Rows in, float factor, Rows out, Write write) = 0;
  void copy(Rows in, Rows out) { scale(in, 1, out, Write::kSet); }
  virtual void rms_norm(const Norm& norm, Rows in, Rows out) = 0;
  virtual void convolve(const RowConvolution& convolution, Rows in, Rows out, Write write) = 0;
  virtual void linear(const Projection& projection, Rows in, Rows out, Write write) = 0;
  virtual void mlp(const MlpWeights& mlp, Rows in, Rows out, Write write) = 0;

  // `gates` gets what write_streams() needs. The gate's products take the precision of `streams`, and its norm's scale
  // applies to the result.
  virtual void read_streams(const StreamGate& gate, Rows streams, Rows gates, Rows out) = 0;
  // Each stream gains `branch` times twice the sigmoid of its logit in `gates`.
  virtual void write_streams(const StreamsShape& shape, Rows branch, Rows gates, Rows streams) = 0;
  // It leaves the convolution's inputs in `projected`, in place of the keys.
  virtual void add_ngrams(const NgramMixer& mixer, Slice slice, Rows projected, Rows streams) = 0;
  // Only what that does to the history, from those inputs.
  virtual void advance_ngrams(const NgramMixer& mixer, Slice slice, Rows projected) = 0;

  // Convolution, delta rule and gated norm.
  virtual void delta_net(const DeltaNet& net, Slice slice, Rows projected, Rows out) = 0;
  // Only what that does to the states of nets of one shape, whose rows lie `rows_apart`. It may write to `unused`.
  virtual void advance_delta_nets(std::span<const DeltaNet> nets, Slice slice, Rows projected, int rows_apart,
                                  Rows unused) {
    for (int i = 0; i < std::ssize(nets); ++i)
      delta_net(nets[i], slice, projected.slice(i * rows_apart, slice.rows), unused);
  }
  // Q and K norms, RoPE, KV cache, index, attention and gate. A row of `rotation` is its cosines, then its sines.
  virtual void attention(const Attention& attention, Slice slice, Rows projected, Rows rotation, Rows out) = 0;
  // Only what that does to the KV cache and the index.
  virtual void store_keys(const Attention& attention, Slice slice, Rows projected, Rows rotation) = 0;

  // Fills in the chosen experts, their weights and their groups.
  virtual void route(const Routing& routing) = 0;
  // Only if Device::fetches_experts(). A decode step's experts() may then take the slots for ids.
  virtual void fetch_experts(const ExpertFetch& /*fetch*/, const Routing& /*routing*/) {}
  // Fills the rows of `outputs` that belong to the experts in `set`.
  virtual void experts(const ExpertLayout& layout, const ExpertSet& set, const Routing& routing, Rows in,
                       Rows outputs) = 0;
  // Adds the weighted outputs in rank order, whatever order they were computed in, and then the gated shared expert.
  virtual void combine(const Routing& routing, Rows outputs, Rows sum, Write write) = 0;
};

}  // namespace sluice
