#include "model/layers.h"

#include <algorithm>

#include "base/ranking.h"

namespace sluice {
namespace {

// With this many choices for each expert, a pass needs nearly all of them.
constexpr int kChoicesToNeedAll = 8;
// A wrong guess delays the reads that follow it, and a mixer lasts only as long as about two, and one
// more for each further row.
constexpr int kGuessReads = 2;

}  // namespace

Layers::Layers(const ModelSource& source, Backend& backend, const StateLayout& layout, ExpertStore* store,
               Timeline& timeline)
    : source_(source),
      config_(source.config()),
      backend_(backend),
      store_(store),
      timeline_(timeline),
      delta_layer_bytes_(layout.delta_layer_bytes),
      weights_(source, backend, layout),
      heat_(static_cast<int>(config_.layers.size()), config_.moe.experts) {}

void Layers::share_misses(CpuExperts& cpu, double share) {
  cpu_experts_ = &cpu;
  cpu_share_ = share;
}

void Layers::run_resident(const Pass& pass, Follower* follower) {
  const Slice slice = pass.slicing.parts[0].slice;
  for (bool is_normed = false; const Layer& layer : weights_.layers) {
    mix(pass, layer, slice, is_normed);
    start_feed_forward(pass, layer);
    is_normed = layer.routed && &layer != &weights_.layers.back();
    if (layer.routed) mix_experts(pass, layer, is_normed ? &layer + 1 : nullptr);
    if (follower) follower->tap(layer.index, pass);
  }
}

bool Layers::run(const Pass& pass, const Layer& layer) {
  if (layer.routed && !store_->resident(layer.index).all) prefetch_experts(pass, layer);
  if (pass.is_replayable()) {
    if (pass.is_cancelled()) return false;
    backend_.replay(pass.replay_key(layer.index), [&] {
      mix(pass, layer, pass.slicing.parts[0].slice);
      start_feed_forward(pass, layer);
    });
  } else {
    for (const Slicing::Part& part : pass.slicing.parts) {
      // Work that is already queued could not be taken back.
      if (pass.batch.is_cancelled) backend_.finish();
      if (pass.is_cancelled()) return false;
      mix(pass, layer, part.slice);
      if (layer.delta_net) save_states(pass, layer, part);
    }
    start_feed_forward(pass, layer);
  }
  return !layer.routed || mix_experts(pass, layer);
}

Rows Layers::projected_rows(const Pass& pass, const Layer& layer, Slice slice) const {
  const Workspace& buffers = pass.buffers;
  if (!buffers.checks_guesses || !layer.delta_net) return buffers.projected.slice(0, slice.rows);
  const auto earlier = static_cast<int>(layer.delta_net->state_offset / delta_layer_bytes_);
  return buffers.delta_net_log.slice(earlier * buffers.size.rows + slice.first_row, slice.rows);
}

void Layers::keep_guesses(const Pass& pass, std::span<const Segment> guesses) {
  const Timeline::Span span(&timeline_, Activity::kDense, "keeping guesses");
  const Workspace& buffers = pass.buffers;
  std::vector<Segment> each_alone(guesses.begin(), guesses.end());
  for (Segment& segment : each_alone) segment.first_row = 0;
  backend_.begin(pass.batch.path, each_alone, config_, buffers.size, buffers.scratch);
  std::vector<DeltaNet> nets;
  for (const Layer& layer : weights_.layers) {
    if (layer.delta_net) nets.push_back(*layer.delta_net);
  }
  for (int i = 0; i < std::ssize(guesses); ++i) {
    const Slice slice{i, 1, guesses[i].first_row, guesses[i].rows};
    backend_.advance_delta_nets(nets, slice, buffers.delta_net_log.slice(slice.first_row, slice.rows),
                                buffers.size.rows, buffers.delta_net_out.slice(0, slice.rows).with(Precision::kCoarse));
  }
}

void Layers::mix(const Pass& pass, const Layer& layer, Slice slice, bool is_normed) {
  const Timeline::Span span(&timeline_, Activity::kDense, layer.delta_net ? "delta net" : "attention", layer.index);
  const Workspace& buffers = pass.buffers;
  const Rows residual = buffers.residual.slice(slice.first_row, slice.rows);
  const Rows normed = buffers.normed.slice(0, slice.rows).with(layer.precision);
  const Rows projected = projected_rows(pass, layer, slice);
  const Rows mixed =
      (layer.delta_net ? buffers.delta_net_out : buffers.attention_out).slice(0, slice.rows).with(layer.precision);
  if (!is_normed) backend_.rms_norm(layer.input_norm, residual, normed);
  backend_.linear(layer.in_proj, normed, projected, Write::kSet);
  if (layer.delta_net) {
    backend_.delta_net(*layer.delta_net, slice, projected, mixed);
  } else {
    backend_.attention(layer.attention, slice, projected, buffers.rotation.slice(slice.first_row, slice.rows), mixed);
  }
  backend_.linear(layer.out_proj, mixed, residual, Write::kAdd);
}

void Layers::save_states(const Pass& pass, const Layer& layer, const Slicing::Part& part) {
  const Segment& segment = pass.slicing.segments[part.slice.first_segment + part.slice.segments - 1];
  const size_t offset = layer.delta_net.value().state_offset;
  for (Snapshot* snapshot : part.snapshots) {
    backend_.read(std::span(snapshot->recurrent).subspan(offset, delta_layer_bytes_), segment.recurrent + offset);
  }
}

// All of a dense layer's, and a routed layer's up to the choice of experts.
void Layers::start_feed_forward(const Pass& pass, const Layer& layer) {
  const Timeline::Span span(&timeline_, Activity::kDense, layer.routed ? "router" : "MLP", layer.index);
  const Workspace& buffers = pass.buffers;
  backend_.rms_norm(layer.post_attention_norm, buffers.residual, buffers.normed);
  if (!layer.routed)
    return backend_.mlp(layer.mlp, buffers.normed.with(layer.precision), buffers.residual, Write::kAdd);
  backend_.linear(layer.router, buffers.normed, buffers.routing.logits, Write::kSet);
  backend_.route(buffers.routing);
}

bool Layers::mix_experts(const Pass& pass, const Layer& layer, const Layer* next) {
  const Workspace& buffers = pass.buffers;
  const Rows in = buffers.normed.with(layer.precision);
  const auto run_shared_expert = [&] {
    const Timeline::Span span(&timeline_, Activity::kDense, "shared expert", layer.index);
    if (config_.moe.shared_width > 0) backend_.mlp(layer.mlp, in, buffers.shared, Write::kSet);
  };
  const auto run_experts = [&](const ExpertSet& set) {
    const Timeline::Span span(&timeline_, Activity::kExperts, "experts", layer.index);
    backend_.experts(source_.expert_layout(layer.index), set, buffers.routing, in, buffers.parts);
  };
  if (const ExpertSet resident = store_->resident(layer.index); resident.all) {
    if (!backend_.try_experts_and_shared(source_.expert_layout(layer.index), resident, buffers.routing, in,
                                         buffers.parts, layer.mlp, buffers.shared)) {
      run_shared_expert();
      run_experts(resident);
    }
  } else {
    const Timeline::Span span(&timeline_, Activity::kReadHandling, "streaming", layer.index);
    const size_t count = buffers.parts.count;
    const std::span choices(
        static_cast<const int32_t*>(backend_.view(buffers.routing.experts, count * sizeof(int32_t))), count);
    timeline_.note_routes(layer.index, choices, config_.moe.per_token);
    const double cpu_share = pass.batch.path == Path::kDecode && in.count <= CpuExperts::kMostRows ? cpu_share_ : 0;
    const uint64_t earlier_misses = store_->counts().misses;
    ExpertRequest request(*store_, layer.index, heat_.record(layer.index, choices, config_.moe.per_token), cpu_share);
    if (cpu_share > 0 && store_->counts().misses > earlier_misses) cpu_experts_->fetch_inputs(choices, in);
    run_shared_expert();  // While the disk works.
    for (auto group = request.wait_next(); !group.empty(); group = request.wait_next()) {
      if (pass.is_cancelled()) return false;
      if (group.front().is_left_to_cpu) {
        const Timeline::Span on_cpu(&timeline_, Activity::kExperts, "experts on the CPU", layer.index);
        cpu_experts_->compute(source_.expert_layout(layer.index), group, buffers.parts);
      } else {
        run_experts({.some = group});
      }
    }
  }
  if (next) {
    backend_.combine_and_norm(buffers.routing, buffers.parts, buffers.shared, buffers.residual, next->input_norm,
                              buffers.normed.with(next->precision));
  } else {
    backend_.combine(buffers.routing, buffers.parts, buffers.shared, buffers.residual);
  }
  return true;
}

// The disk, or the link to a GPU, would be idle during the mixer.
void Layers::prefetch_experts(const Pass& pass, const Layer& layer) {
  const Timeline::Span span(&timeline_, Activity::kReadHandling, "prefetch", layer.index);
  const Workspace& buffers = pass.buffers;
  const int experts = config_.moe.experts;
  std::vector<ExpertUse> guesses;
  if (buffers.parts.count >= kChoicesToNeedAll * experts) {
    for (int id = 0; id < experts; ++id) guesses.push_back(heat_.current(layer.index, id));
    store_->prefetch(layer.index, guesses, experts);
  } else if (store_->gains_from_guesses() && (pass.batch.path == Path::kDecode || buffers.residual.count == 1)) {
    // The mixer changes the residual stream little, so the router, asked early, names most of the experts.
    // Its last ranks are too often wrong to be worth a read.
    backend_.rms_norm(layer.post_attention_norm, buffers.residual, buffers.normed);
    backend_.linear(layer.router, buffers.normed, buffers.routing.logits, Write::kSet);
    const Rows& rows = buffers.routing.logits;
    const auto* logits =
        static_cast<const float*>(backend_.view(rows.values, sizeof(float) * rows.count * rows.stride));
    const int ranks = divide_up(3 * config_.moe.per_token, 4);
    guesses.resize(static_cast<size_t>(ranks) * rows.count, heat_.current(layer.index, 0));
    for (int row = 0; row < rows.count; ++row, logits += rows.stride) {
      for (int rank = 0; const Ranked& guess : find_largest({logits, logits + experts}, ranks))
        guesses[rank++ * rows.count + row] = heat_.current(layer.index, guess.id);
    }
    store_->prefetch(layer.index, guesses, kGuessReads + rows.count - 1);
  }
}

}  // namespace sluice
