// Reading and writing several residual streams.

#include "backend/cuda/streams.cuh"

namespace sluice::cuda {
namespace {

constexpr int kMostStreamThreads = 512;

// Eight columns of a row. A stream whose width is no multiple of 8 starts anywhere, and is moved float by float.
struct StreamColumns {
  const StreamsShape& shape;
  int column;

  __device__ Octet load(const float* row, int stream) const {
    const float* first = row + stream * shape.width + column;
    if (shape.width % 8 == 0) return load_floats<8>(first);
    Octet octet;
#pragma unroll
    for (int i = 0; i < 8; ++i) octet.values[i] = column + i < shape.width ? first[i] : 0;
    return octet;
  }

  __device__ void store(const Octet& octet, float* row, int stream) const {
    float* first = row + stream * shape.width + column;
    if (shape.width % 8 == 0) return store_floats(octet, first);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (column + i < shape.width) first[i] = octet.values[i];
    }
  }
};

__device__ inline Octet load_branch(const StreamWrite& write, const Rows& shared_outputs, int row, int column) {
  if (!write.routing.experts) return load_input({write.branch}, row, column);
  return Combination{write.routing, write.expert_outputs, shared_outputs, write.branch, Write::kSet}.add_up(row,
                                                                                                            column);
}

// Does the write, if there is one, to these columns of the block's row. `octets` gets what the streams then hold.
template <int kStreams>
__device__ inline void update_columns(const StreamWrite& write, const Rows& shared_outputs, int column,
                                      Octet (&octets)[kStreams]) {
  const int row = blockIdx.x;
  const StreamColumns columns{write.shape, column};
#pragma unroll
  for (int stream = 0; stream < kStreams; ++stream)
    octets[stream] = stream < write.shape.count ? columns.load(row_of(write.streams, row), stream) : Octet{};
  if (!write.branch.values) return;
  float logits[kStreams];
#pragma unroll
  for (int stream = 0; stream < kStreams; ++stream)
    logits[stream] = row_of(write.gates, row)[write.shape.weights_start() + stream];
  const Octet branch = load_branch(write, shared_outputs, row, column);
#pragma unroll
  for (int stream = 0; stream < kStreams; ++stream) {
    if (stream >= write.shape.count) break;
    add_weighted(branch, logits[stream], octets[stream]);
    columns.store(octets[stream], row_of(write.streams, row), stream);
  }
}

// A block for each row. It does the write or the norm or both, and keeps a row of usual width in registers meanwhile.
template <int kStreams>
__global__ void __launch_bounds__(kMostStreamThreads)
    write_and_norm_kernel(const __grid_constant__ StreamWrite write, const Rows shared_outputs, const Norm norm,
                          const Rows normed) {
  const StreamsShape& shape = write.shape;
  const int row = blockIdx.x;
  const int reach = 8 * blockDim.x;
  if (norm.gain) prefetch_bytes(norm.gain, static_cast<int>(sizeof(float)) * shape.joined_width());
  await_inputs();
  Octet octets[kStreams] = {};
  float squares[kStreams] = {};
  for (int column = 8 * threadIdx.x; column < shape.width; column += reach) {
    update_columns(write, shared_outputs, column, octets);
#pragma unroll
    for (int i = 0; i < 8 * kStreams; ++i)
      squares[i / 8] = fmaf(octets[i / 8].values[i % 8], octets[i / 8].values[i % 8], squares[i / 8]);
  }
  if (!norm.gain) return;
  block_sums(squares);
  const bool has_whole_blocks = shape.width % kBlockColumns == 0;
  for (int chunk = warp_index() * kChunkColumns; chunk < shape.width; chunk += reach) {
    const StreamColumns columns{shape, chunk + 8 * lane_index()};
    const bool is_inside = columns.column < shape.width;
    Octet gains[kStreams] = {};
#pragma unroll
    for (int stream = 0; stream < kStreams; ++stream) {
      if (!is_inside || stream >= shape.count) break;
      gains[stream] = columns.load(norm.gain, stream);
      if (shape.width > reach) octets[stream] = columns.load(row_of(write.streams, row), stream);
    }
#pragma unroll
    for (int stream = 0; stream < kStreams; ++stream) {
      if (stream >= shape.count) break;
      const float factor =
          rsqrtf(squares[stream] / static_cast<float>(shape.width) + norm.epsilon) / static_cast<float>(shape.count);
      Octet& octet = octets[stream];
#pragma unroll
      for (int i = 0; i < 8; ++i) octet.values[i] = octet.values[i] * factor * gains[stream].values[i];
      if (is_inside) columns.store(octet, row_of(normed, row), stream);
      if (has_whole_blocks)
        round_chunk(octet, shape.width - chunk,
                    blocks_of(normed, row) + (stream * shape.width + chunk) / kBlockColumns);
    }
  }
  if (!has_whole_blocks) round_own_columns(normed, row, 0, normed.width);
}

// A warp for each row (x) and chunk of the output (y).
template <int kStreams>
__global__ void __launch_bounds__(kWarp)
    mix_kernel(const StreamsShape shape, const Rows normed, const Rows logits, float scale, const Rows out) {
  const int row = blockIdx.x, chunk = blockIdx.y * kChunkColumns;
  const StreamColumns columns{shape, chunk + 8 * lane_index()};
  await_inputs();
  Octet sum{};
  if (columns.column < shape.width) {
    Octet values[kStreams] = {}, gates[kStreams] = {};
#pragma unroll
    for (int stream = 0; stream < kStreams; ++stream) {
      if (stream >= shape.count) break;
      values[stream] = columns.load(row_of(normed, row), stream);
      gates[stream] = columns.load(row_of(logits, row), stream);
    }
#pragma unroll
    for (int i = 0; i < 8 * kStreams; ++i)
      sum.values[i % 8] = fmaf(sigmoid(gates[i / 8].values[i % 8]), values[i / 8].values[i % 8], sum.values[i % 8]);
#pragma unroll
    for (float& value : sum.values) value *= scale;
    store_floats(sum, row_of(out, row) + columns.column);
  }
  if (out.rounded) round_chunk(sum, shape.width - chunk, blocks_of(out, row) + chunk / kBlockColumns);
}

void write_and_norm(const Queue& queue, const StreamWrite& write, const Norm& norm, Rows normed) {
  launch(queue,
         write.shape.count <= kUsualStreams ? write_and_norm_kernel<kUsualStreams> : write_and_norm_kernel<kMaxStreams>,
         write.streams.count, std::min(kMostStreamThreads, divide_up(write.shape.width, kChunkColumns) * kWarp), 0,
         write, write.routing.shared_outputs(write.expert_outputs), norm, normed);
}

}  // namespace

StreamScratch StreamScratch::take(Arena& arena, const StreamsShape& shape, int rows) {
  const Rows normed = arena.input_rows(rows, shape.joined_width(), sizeof(WideBlock));
  const Rows logits = arena.rows(rows, shape.joined_width());
  Rows hidden{.width = shape.rank,
              .rounded_stride = divide_up(shape.rank, kBlockColumns) * static_cast<int>(sizeof(WideBlock))};
  hidden.rounded = arena.take<std::byte>(static_cast<size_t>(rows) * hidden.rounded_stride);
  return {normed, logits, {hidden, Input::kNoUp}, arena.rows(rows, shape.count * shape.gates_width())};
}

void write_streams(const Queue& queue, const StreamWrite& write) { write_and_norm(queue, write, {}, {}); }

void read_streams(const Queue& queue, Path path, const StreamGate& gate, Rows streams, Rows gates,
                  StreamScratch scratch, const StreamWrite* pending, Rows out) {
  const StreamsShape& shape = gate.shape;
  for (int first = 0; first < out.count; first += scratch.normed.count) {
    const int count = std::min(scratch.normed.count, out.count - first);
    const Rows normed = scratch.normed.slice(0, count), logits = scratch.logits.slice(0, count);
    const StreamWrite write = pending ? *pending : StreamWrite{.shape = shape, .streams = streams.slice(first, count)};
    if (path == Path::kDecode && can_fuse_gate(gate)) {
      read_in_decode_step(queue, gate, write, gates.slice(first, count), scratch, out.slice(first, count));
      continue;
    }
    write_and_norm(queue, write, gate.norm, normed);
    if (can_fuse_gate(gate)) {
      read_in_prompt(queue, gate, gates.slice(first, count), scratch, out.slice(first, count));
      continue;
    }
    multiply(queue, path, gate.down, {}, {normed}, gates.slice(first, count), Write::kSet);
    Input hidden = scratch.hidden;
    hidden.rows.values = gates.row(first), hidden.rows.count = count, hidden.rows.stride = gates.stride;
    if (path == Path::kPrompt && gate.up.matrices[0].format.bits != 0) round_rows(queue, hidden);
    multiply(queue, path, gate.up, {}, hidden, logits, Write::kSet);
    launch(queue, shape.count <= kUsualStreams ? mix_kernel<kUsualStreams> : mix_kernel<kMaxStreams>,
           dim3(count, divide_up(shape.width, kChunkColumns)), kWarp, 0, shape, normed, logits, gate.norm.scale,
           out.slice(first, count));
  }
}

}  // namespace sluice::cuda
