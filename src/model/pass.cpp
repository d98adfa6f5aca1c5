#include "model/pass.h"

#include "model/layers.h"

namespace sluice {

Pass::Pass(Layers& layers, const Batch& batch, const Workspace& buffers, std::span<const Segment> starts,
           bool may_replay)
    : layers_(layers),
      ops_(layers.device.ops()),
      batch_(batch),
      buffers_(buffers),
      slicing_(batch, starts, buffers.size.slice_rows),
      may_replay_(may_replay) {
  ops_.begin(batch.path, slicing_.segments, buffers.size, buffers.scratch);
}

void Pass::mix(FunctionRef<void(Rows)> mixer) {
  if (is_predicting()) return;
  for (const Slicing::Part& part : slicing_.parts) {
    if (is_queuing_ && !is_replayable() && batch_.is_cancelled) {
      layers_.device.finish();  // Work that is already queued could not be taken back.
      stop_if_cancelled();
    }
    if (!is_queuing_) return;
    const Timeline::Span span(&layers_.timeline, Activity::kDense, spec().delta_net ? "delta net" : "attention",
                              layer_);
    slice_ = &part.slice;
    mixer(buffers_.residual.slice(part.slice.first_row, part.slice.rows));
    slice_ = nullptr;
    if (layers_.states[layer_].bytes > 0) save_states(part);
  }
}

// Outside a mixer, a router may read the result, and it needs the finer copy.
Rows Pass::norm(const Norm& norm, Rows in) {
  const Rows out = buffers_.normed.slice(0, in.count).with(slice_ ? precision() : Precision::kFine);
  if (is_queuing_) ops_.rms_norm(norm, in, out);
  return out;
}

Rows Pass::read_streams(const StreamGate& gate, Rows streams) {
  const Rows out = buffers_.normed.slice(0, streams.count).with(slice_ ? precision() : Precision::kFine);
  if (is_queuing_) ops_.read_streams(gate, streams.with(precision()), buffers_.stream_gates.slice(0, out.count), out);
  return out;
}

void Pass::add_ngrams(const NgramWeights& weights, Rows streams) {
  NgramMixer mixer = weights.mixer;
  mixer.history_offset = layers_.states[layer_].ngrams_offset;
  const Rows in = buffers_.ngrams.slice(slice_->first_row, slice_->rows).with(precision());
  const Rows projected = (buffers_.checks_drafts ? buffers_.ngram_log : buffers_.projected).slice(0, in.count);
  ops_.round(in);
  ops_.linear(weights.in, in, projected, Write::kSet);
  ops_.add_ngrams(mixer, *slice_, projected, streams);
  if (buffers_.checks_drafts) layers_.checked_ngrams = mixer;
}

Rows Pass::linear(const Projection& projection, Rows in) {
  const bool is_logged = buffers_.checks_drafts && spec().delta_net;
  const Rows out = is_logged ? logged_rows(layer_, *slice_) : buffers_.projected.slice(0, in.count);
  ops_.linear(projection, in, out, Write::kSet);
  return out;
}

void Pass::add_linear(const Projection& projection, Rows in, Rows sum, float scale) {
  if (scale == 1) return add_branch(sum, [&](Rows out, Write write) { ops_.linear(projection, in, out, write); });
  const Rows branch = buffers_.projected.slice(0, in.count).columns(0, sum.width);
  ops_.linear(projection, in, branch, Write::kSet);
  ops_.scale(branch, scale, sum, Write::kAdd);
}

Rows Pass::attention(const Attention& attention, Rows projected) {
  const Attention placed = layers_.placed(attention, layer_);
  const Rows out = buffers_.mixed(projected.count, placed.shape.out_width()).with(precision());
  ops_.attention(placed, *slice_, projected, buffers_.rotation.slice(slice_->first_row, slice_->rows), out);
  return out;
}

Rows Pass::delta_net(const DeltaNet& net, Rows projected) {
  const DeltaNet placed = StateLayout::place(net, spec().delta_net.value(), layers_.states[layer_]);
  const Rows out = buffers_.mixed(projected.count, placed.shape.out_width()).with(precision());
  ops_.delta_net(placed, *slice_, projected, out);
  if (buffers_.checks_drafts) layers_.checked_nets[layer_] = placed;
  return out;
}

void Pass::add_mlp(const MlpWeights& mlp, Rows in) {
  if (!is_queuing_) return;
  const Timeline::Span span(&layers_.timeline, Activity::kDense, "MLP", layer_);
  add_branch(buffers_.residual, [&](Rows out, Write write) { ops_.mlp(mlp, in.with(precision()), out, write); });
}

void Pass::add_experts(const ExpertWeights& weights, Rows in, float scale) {
  Routing routing = buffers_.routing;
  routing.scale = scale;
  if (is_predicting()) {
    // Without the shared expert's gate.
    ops_.linear(Projection::of({weights.router.matrices[0]}), in,
                buffers_.predicted_logits.slice(lead_ * in.count, in.count), Write::kSet);
  } else if (is_queuing_) {
    const Timeline::Span span(&layers_.timeline, Activity::kDense, "router", layer_);
    ops_.linear(weights.router, in, routing.logits, Write::kSet);
    ops_.route(routing);
  }
  is_queuing_ = !was_cancelled_ && (stretch_ == Stretch::kWhole || stretch_ == Stretch::kFromRoutes);
  if (!is_queuing_) return;
  const MlpWeights* shared = routing.shape.shared_width > 0 ? &weights.shared : nullptr;
  const auto is_cancelled = [&] { return stop_if_cancelled(), was_cancelled_; };
  if (layers_.experts->run({layer_, batch_.path, routing, in.with(precision()), buffers_.expert_outputs, shared},
                           is_cancelled))
    add_branch(buffers_.residual,
               [&](Rows out, Write write) { ops_.combine(routing, buffers_.expert_outputs, out, write); });
}

bool Pass::run(PassObserver* observer, const std::function<void()>& write_ngrams) {
  const std::vector<LayerSpec>& specs = layers_.config.layers;
  const auto has_table = [](const LayerSpec& spec) { return spec.ngrams.has_value(); };
  const auto table_layer = static_cast<int>(std::ranges::find_if(specs, has_table) - specs.begin());
  // Where the host has no misses to serve, all layers make one recording, or two around a table.
  const auto replay_all = [&](int variant) {
    replay_layers(0, table_layer, observer, variant);
    if (table_layer < layers_.count()) write_ngrams();
    replay_layers(table_layer, layers_.count(), observer, variant);
  };
  if (is_replayable()) {
    if (batch_.was_cancelled()) return false;
    if (!layers_.experts || layers_.experts->is_resident()) {
      replay_all(0);
      return true;
    }
    if (layers_.experts->run_fetching_step(buffers_.size.rows, buffers_.fetch_directory, replay_all)) return true;
  }
  std::optional<ExpertRunner::Tending> tending;
  if (layers_.experts) {
    layers_.experts->start_pass(buffers_.size.rows);
    if (!layers_.experts->is_resident()) tending.emplace(*layers_.experts);
  }
  for (int layer = 0; layer < layers_.count(); ++layer) {
    if (layer == table_layer) write_ngrams();
    run_streaming_layer(layer);
    if (was_cancelled_) return false;
    if (observer) observer->tap(layer, *this);
    if (batch_.on_progress) batch_.on_progress((layer + 1.0) / layers_.count());
  }
  return true;
}

void Pass::keep_draft_tokens(std::span<const Segment> accepted) {
  const Timeline::Span span(&layers_.timeline, Activity::kDense, "keeping draft tokens");
  std::vector<DeltaNet> nets;
  nets.reserve(layers_.checked_nets.size());
  for (const auto& [layer, net] : layers_.checked_nets) nets.push_back(net);
  if (nets.empty()) return;
  std::vector<Segment> each_alone(accepted.begin(), accepted.end());
  for (Segment& segment : each_alone) segment.first_row = 0;
  ops_.begin(batch_.path, each_alone, buffers_.size, buffers_.scratch);
  for (int i = 0; i < std::ssize(accepted); ++i) {
    const Slice slice{i, 1, accepted[i].first_row, accepted[i].rows};
    if (layers_.checked_ngrams)
      ops_.advance_ngrams(*layers_.checked_ngrams, slice, buffers_.ngram_log.slice(slice.first_row, slice.rows));
    ops_.advance_delta_nets(nets, slice, buffers_.delta_net_log.slice(slice.first_row, slice.rows), buffers_.size.rows,
                            buffers_.mixed(slice.rows, nets[0].shape.out_width()).with(Precision::kCoarse));
  }
}

bool Pass::is_replayable() const {
  return may_replay_ && slicing_.parts.size() == 1 && slicing_.parts[0].snapshots.empty();
}

std::vector<int> Pass::replay_key(int layer, int variant) const {
  std::vector<int> key{layer, buffers_.checks_drafts, variant};
  for (const Segment& segment : slicing_.segments) key.push_back(segment.rows);
  return key;
}

void Pass::replay_layers(int first, int end, PassObserver* observer, int variant) {
  if (first == end) return;
  ops_.replay(replay_key(-1 - first, variant), [&] {
    for (int layer = first; layer < end; ++layer) {
      run_stretch(layer, Stretch::kWhole);
      if (observer) observer->tap(layer, *this);
    }
  });
}

void Pass::run_streaming_layer(int layer) {
  using enum ExpertRunner::Prefetch;
  const bool is_routed = layers_.config.layers[layer].routed;
  const auto plan = is_routed ? layers_.experts->plan_prefetch(batch_.path, buffers_.size.rows) : kNothing;
  if (plan == kWholeLayer || plan == kBeforeMixer) {
    const Timeline::Span span(&layers_.timeline, Activity::kReadHandling, "prefetch", layer);
    if (plan == kBeforeMixer) predict_routes(layer, 0);
    plan == kWholeLayer ? layers_.experts->prefetch_whole_layer(layer) : prefetch_predicted(layer);
  }
  if (!is_replayable()) return run_stretch(layer, Stretch::kWhole);
  stop_if_cancelled();
  if (was_cancelled_) return;
  ops_.replay(replay_key(layer, plan == kWithRoutes), [&] {
    if (plan == kWithRoutes) predict_routes(layer, 1);
    run_stretch(layer, Stretch::kUpToRoutes);
  });
  if (plan == kWithRoutes) prefetch_predicted(layer);
  if (is_routed) run_stretch(layer, Stretch::kFromRoutes);
}

int Pass::count_leads(int layer) const { return std::min(layers_.experts->leads(), layers_.count() - layer); }

// Reading several streams costs as much as two experts, so their routers share one input.
void Pass::predict_routes(int layer, int first_lead) {
  bool has_input = false;
  for (lead_ = first_lead; lead_ < count_leads(layer); ++lead_) {
    if (!layers_.config.layers[layer + lead_].routed) continue;
    run_stretch(layer + lead_, has_input ? Stretch::kRouterOnly : Stretch::kPrediction);
    has_input = layers_.config.has_streams();
  }
}

void Pass::prefetch_predicted(int layer) {
  const int rows = buffers_.size.rows;
  layers_.experts->prefetch_predicted(layer, rows, buffers_.predicted_logits.slice(0, count_leads(layer) * rows));
}

void Pass::run_stretch(int layer, Stretch stretch) {
  layer_ = layer;
  stretch_ = stretch;
  is_queuing_ = stretch != Stretch::kFromRoutes && stretch != Stretch::kRouterOnly;
  layers_.network->run_layer(*this, layer);
}

// `compute` yields a block's output, which one stream takes in directly.
void Pass::add_branch(Rows sum, FunctionRef<void(Rows, Write)> compute) {
  if (!layers_.config.has_streams()) return compute(sum, Write::kAdd);
  const Rows branch = buffers_.branch.slice(0, sum.count);
  compute(branch, Write::kSet);
  ops_.write_streams(layers_.config.streams, branch, buffers_.stream_gates.slice(0, sum.count), sum);
}

void Pass::save_states(const Slicing::Part& part) {
  const Segment& segment = slicing_.segments[part.slice.first_segment + part.slice.segments - 1];
  const LayerState& state = layers_.states[layer_];
  for (Snapshot* snapshot : part.snapshots)
    layers_.device.read(std::span(snapshot->recurrent).subspan(state.offset, state.bytes),
                        segment.recurrent + state.offset);
}

void Pass::stop_if_cancelled() {
  was_cancelled_ = batch_.was_cancelled();
  if (was_cancelled_) is_queuing_ = false;
}

const LayerSpec& Pass::spec() const { return layers_.config.layers[layer_]; }

Precision Pass::precision() const { return layers_.precision(layer_); }

Rows Pass::logged_rows(int layer, Slice slice) const {
  const auto earlier = std::ranges::count_if(std::span(layers_.config.layers).first(layer),
                                             [](const LayerSpec& spec) { return spec.delta_net.has_value(); });
  return buffers_.delta_net_log.slice(static_cast<int>(earlier) * buffers_.size.rows + slice.first_row, slice.rows);
}

}  // namespace sluice
