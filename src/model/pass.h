#pragma once

#include "model/network.h"
#include "model/slicing.h"
#include "model/workspace.h"

namespace sluice {

struct Layers;
class PassObserver;

// One trip of a batch through a model's layers. A family's layer function says what to compute; slices, save points,
// replay, prefetch and cancelling are this class's business.
class Pass {
 public:
  // `starts` has one segment for each entry, with all its rows. Decode steps repeat with the same shape, so with
  // `may_replay` a back end may record them.
  Pass(Layers& layers, const Batch& batch, const Workspace& buffers, std::span<const Segment> starts, bool may_replay);

  // For a layer function. The rows that a step returns are valid until the next step of the same kind.

  Rows residual() const { return buffers_.residual; }
  // Runs `mixer` on each slice of the residual stream. Attention and delta nets belong inside it.
  void mix(FunctionRef<void(Rows x)> mixer);
  Rows norm(const Norm& norm, Rows in);
  // Takes the place of norm() where the residual has several streams. The next addition uses this gate's weights.
  Rows read_streams(const StreamGate& gate, Rows streams);
  // Inside mix(): adds what the n-gram table holds for each row's last tokens.
  void add_ngrams(const NgramWeights& weights, Rows streams);
  // Inside mix(): a mixer's input, and the way back.
  Rows linear(const Projection& projection, Rows in);
  void add_linear(const Projection& projection, Rows in, Rows sum, float scale = 1);
  // The family gives the weights, and the rest follows from the layer's spec.
  Rows attention(const Attention& attention, Rows projected);
  Rows delta_net(const DeltaNet& net, Rows projected);
  // These two add to the residual stream.
  void add_mlp(const MlpWeights& mlp, Rows in);
  void add_experts(const ExpertWeights& weights, Rows in, float scale = 1);

  // For whoever runs the pass.

  const Batch& batch() const { return batch_; }
  const Workspace& buffers() const { return buffers_; }
  // All rows go through one layer before the next. False if it was cancelled. `observer` may be null.
  // `write_ngrams` is called as late as can be, to fill the workspace's rows of the table.
  bool run(PassObserver* observer, const std::function<void()>& write_ngrams = {});
  // Advances the recurrent state over the draft tokens that were accepted, from the inputs that run() has logged.
  void keep_draft_tokens(std::span<const Segment> accepted);

 private:
  // A layer function is run in stretches, since the host must see a layer's routes before it can fetch the experts.
  enum class Stretch : uint8_t {
    kWhole,
    kPrediction,  // Without the mixer, as far as the router's logits.
    kRouterOnly,  // The same, with the input of the last prediction.
    kUpToRoutes,
    kFromRoutes,
  };

  bool is_predicting() const { return stretch_ == Stretch::kPrediction || stretch_ == Stretch::kRouterOnly; }
  bool is_replayable() const;
  std::vector<int> replay_key(int layer, int variant) const;
  void replay_layers(int first, int end, PassObserver* observer, int variant);
  void run_streaming_layer(int layer);
  void predict_routes(int layer, int first_lead);
  void prefetch_predicted(int layer);
  int count_leads(int layer) const;
  void run_stretch(int layer, Stretch stretch);
  void add_branch(Rows sum, FunctionRef<void(Rows out, Write write)> compute);
  void save_states(const Slicing::Part& part);
  void stop_if_cancelled();
  const LayerSpec& spec() const;
  Precision precision() const;
  Rows logged_rows(int layer, Slice slice) const;

  Layers& layers_;
  Ops& ops_;
  const Batch& batch_;
  Workspace buffers_;
  Slicing slicing_;
  bool may_replay_;

  int layer_ = 0;
  int lead_ = 0;  // Of a prediction.
  Stretch stretch_ = Stretch::kWhole;
  bool is_queuing_ = false;  // Outside the stretch, steps only say where their rows would be.
  bool was_cancelled_ = false;
  const Slice* slice_ = nullptr;  // Inside mix().
};

// Reads a model's residual stream as the passes go by, which is how a learned drafter keeps its own cache current.
class PassObserver {
 public:
  static constexpr int kEmbeddings = -1;

  virtual ~PassObserver() = default;

  // `memory` follows the pass's workspace, and is the observer's until finish().
  virtual void start(const Pass& pass, Ref<std::byte> memory) = 0;
  // The stream after a layer, or after kEmbeddings. Only queues operations, since they may be replayed.
  virtual void tap(int layer, const Pass& pass) = 0;
  // `kept` has a segment for each entry, with its first row in the pass and only the rows that stay.
  virtual void finish(const Pass& pass, std::span<const Segment> kept) = 0;
};

}  // namespace sluice
