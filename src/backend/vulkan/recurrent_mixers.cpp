// The mixers that keep a state of a fixed size: the delta net, and the convolution of n-grams.

#include "backend/vulkan/mixers.h"

namespace sluice::vulkan {
namespace {

constexpr int kLaneKeys = 4 * kStateLanes;

DeltaHeads heads_of(const DeltaNetShape& shape) {
  return {shape.key_heads,
          shape.value_heads,
          shape.key_size,
          shape.value_size,
          round_up(shape.key_size, kLaneKeys),
          round_up(shape.value_size, kStateColumns)};
}

}  // namespace

void keep_history(Dispatcher& dispatcher, Segments segments, Rows inputs, size_t history_offset, int history_rows) {
  dispatcher.together([&] {
    for (const SegmentRows& one : segments) {
      const HistoryAt history{one.segment, static_cast<int>(history_offset), history_rows};
      dispatcher.run({"keep_history"}, KeepHistoryArguments{resolve(one.of(inputs)), history, one.rows},
                     Grid::columns(inputs.width));
    }
  });
}

void add_ngrams(Dispatcher& dispatcher, const NgramMixer& mixer, Segments segments, Rows projected, Rows streams) {
  const NgramShape& shape = mixer.shape;
  dispatcher.run({"ngram_gate"},
                 NgramGateArguments{resolve(projected), resolve(streams.columns(0, shape.streams.width)),
                                    resolve(mixer.key_norm), resolve(mixer.stream_norm), resolve(mixer.conv_norm),
                                    shape.value_start(), NgramShape::kLeastAgreement},
                 {shape.streams.count, streams.count});
  const Rows inputs = projected.columns(0, shape.streams.joined_width());
  dispatcher.together([&] {
    for (const SegmentRows& one : segments) {
      const HistoryAt history{one.segment, static_cast<int>(mixer.history_offset), shape.history_rows()};
      dispatcher.run({"ngram_convolve"},
                     NgramConvolveArguments{resolve(one.of(inputs)), resolve(one.of(streams)), history,
                                            address_of(mixer.conv), shape.conv_taps, shape.dilation},
                     Grid::columns(inputs.width, one.rows));
    }
  });
  advance_ngrams(dispatcher, mixer, segments, projected);
}

void advance_ngrams(Dispatcher& dispatcher, const NgramMixer& mixer, Segments segments, Rows projected) {
  keep_history(dispatcher, segments, projected.columns(0, mixer.shape.streams.joined_width()), mixer.history_offset,
               mixer.shape.history_rows());
}

Rows take_delta_steps(Arena& arena, const DeltaNetShape& shape, int rows) {
  const DeltaHeads heads = heads_of(shape);
  return arena.rows(rows,
                    2 * heads.key_heads * heads.padded_key_size + heads.value_heads * (heads.padded_value_size + 2));
}

void run_delta_rule(Dispatcher& dispatcher, const DeltaNet& net, Segments segments, Rows projected, Rows steps,
                    Rows out) {
  const DeltaNetShape& shape = net.shape;
  const DeltaHeads heads = heads_of(shape);
  const Rows inputs = projected.columns(0, shape.channels);
  dispatcher.together([&] {
    for (const SegmentRows& one : segments) {
      const HistoryAt history{one.segment, static_cast<int>(net.history_offset), shape.conv_taps - 1};
      dispatcher.run(
          {"delta_inputs"},
          DeltaInputsArguments{resolve(one.of(inputs)), resolve(one.of(steps)), history, address_of(net.conv),
                               address_of(net.decay_rate), address_of(net.dt_bias), heads, net.a_start, net.b_start},
          {2 * shape.key_heads + shape.value_heads, one.rows});
    }
  });
  dispatcher.together([&] {
    // The rule waits at a barrier for each token, so its multiplications count several times.
    const double row_work = 16.0 * shape.out_width() * shape.key_size;
    for (const SegmentRows& one : segments) {
      dispatcher.run({"delta_rule", {heads.padded_key_size / kLaneKeys}},
                     DeltaRuleArguments{resolve(one.of(steps)), resolve(one.of(out)), one.segment, heads,
                                        static_cast<int>(net.state_offset), one.rows, shape.tiled_heads},
                     {net.state_tiles, shape.value_heads, 1, one.rows * row_work});
    }
    keep_history(dispatcher, segments, inputs, net.history_offset, shape.conv_taps - 1);
  });
}

void gate_delta_net(Dispatcher& dispatcher, const DeltaNet& net, Rows projected, Rows out) {
  const DeltaNetShape& shape = net.shape;
  dispatcher.run({"gated_norm"},
                 GatedNormArguments{resolve(out.columns(0, shape.value_size)),
                                    resolve(projected.columns(net.z_start, shape.out_width())), resolve(net.norm),
                                    shape.sigmoid_gate},
                 {shape.value_heads, out.count});
}

}  // namespace sluice::vulkan
