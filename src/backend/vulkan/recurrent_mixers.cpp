// The mixers that keep a state of a fixed size: the delta net, and the convolution of n-grams.

#include "backend/vulkan/mixers.h"

namespace sluice::vulkan {
namespace {

constexpr int kLaneKeys = 4 * kStateLanes;

void gate_delta_net(Dispatcher& dispatcher, const DeltaNet& net, Rows projected, Rows out) {
  const DeltaNetShape& shape = net.shape;
  dispatcher.run({"gated_norm", {divide_up(shape.value_size, kHeadThreads)}},
                 GatedNormArguments{resolve(out.columns(0, shape.value_size)),
                                    resolve(projected.columns(net.z_start, shape.out_width())), resolve(net.norm),
                                    shape.sigmoid_gate},
                 {shape.value_heads, out.count});
}

}  // namespace

void keep_history(Dispatcher& dispatcher, Segments segments, Rows inputs, size_t history_offset, int history_rows) {
  if (history_rows == 0) return;
  dispatcher.together([&] {
    for (const SegmentRows& one : segments) {
      const HistoryAt history{one.segment, static_cast<int>(history_offset), history_rows};
      dispatcher.run({"keep_history", {history_rows}}, KeepHistoryArguments{resolve(one.of(inputs)), history, one.rows},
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
  return arena.rows(rows, 2 * shape.key_heads * round_up(shape.key_size, kLaneKeys) +
                              shape.value_heads * (round_up(shape.value_size, kStateColumns) + 2));
}

void run_delta_net(Dispatcher& dispatcher, Path path, const DeltaNet& net, Segments segments, Rows projected,
                   Ref<std::byte> scratch, Rows out, Outputs outputs) {
  const DeltaNetShape& shape = net.shape;
  Arena arena(scratch);
  const Rows inputs = projected.columns(0, shape.channels), steps = take_delta_steps(arena, shape, out.count);
  const auto for_each_segment = [&](std::string_view shader, FunctionRef<Grid(int rows)> grid) {
    dispatcher.together([&] {
      for (const SegmentRows& one : segments) {
        dispatcher.run(
            {shader, {shape.key_size, shape.value_size, shape.conv_taps}},
            DeltaArguments{.inputs = resolve(one.of(inputs)),
                           .steps = resolve(one.of(steps)),
                           .outputs = resolve(one.of(out)),
                           .history = {one.segment, static_cast<int>(net.history_offset), shape.conv_taps - 1},
                           .conv = address_of(net.conv),
                           .decay_rate = address_of(net.decay_rate),
                           .dt_bias = address_of(net.dt_bias),
                           .key_heads = shape.key_heads,
                           .value_heads = shape.value_heads,
                           .has_tiled_heads = shape.tiled_heads,
                           .a_start = net.a_start,
                           .b_start = net.b_start,
                           .state_offset = static_cast<int>(net.state_offset),
                           .rows = one.rows},
            grid(one.rows));
      }
    });
  };
  if (path == Path::kPrompt)
    for_each_segment("delta_inputs", [&](int rows) { return Grid{2 * shape.key_heads + shape.value_heads, rows}; });
  // The rule waits at a barrier for each token, so its multiplications count several times.
  const double row_work = 8.0 * shape.out_width() * shape.key_size;
  for_each_segment(path == Path::kPrompt ? "prompt_delta_rule" : "decode_delta_rule", [&](int rows) {
    return Grid{net.state_tiles, shape.value_heads, 1, rows * row_work};
  });
  dispatcher.together([&] {
    if (outputs == Outputs::kGated) gate_delta_net(dispatcher, net, projected, out);
    keep_history(dispatcher, segments, inputs, net.history_offset, shape.conv_taps - 1);
  });
}

}  // namespace sluice::vulkan
