#include "backend/vulkan/products.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "backend/vulkan/codebooks.h"
#include "formats/layout/superblocks.h"

namespace sluice::vulkan {
namespace {

// The first specialisation constant that is a kernel's own. Those before it are in shaders/weights.glsl.
constexpr int kFirstOwnConstant = 7;

std::array<int32_t, 12> constants_of(Format format) {
  if (format.bits == 0) return {0, 0, static_cast<int>(format.type), 0, 0, 0, 8};
  const Superblock about = is_superblock(format.scheme) ? superblock_of(format.scheme) : Superblock{};
  return {static_cast<int>(format.scheme), format.bits,      0,
          format.group < kUnitColumns,     about.extra_bits, about.factor_bits,
          std::max(8, about.index_bits)};
}

// Then one workgroup of a decode step can take a panel of each.
bool lie_in_a_pair(const WeightMatrix& gate, const WeightMatrix& up) {
  return gate.format == up.format && gate.at.buffer == up.at.buffer && up.at.offset > gate.at.offset &&
         up.at.offset - gate.at.offset <= INT32_MAX;
}

}  // namespace

// Each expert's last tile may be short.
Grouping::Grouping(Arena& arena, const MoeShape& shape, int rows)
    : tile_count(rows * shape.per_token / kTileSize + std::min(shape.experts, rows * shape.per_token)),
      sorted(arena.take<int32_t>(rows * shape.per_token)),
      tiles(arena.take<ExpertTile>(tile_count)) {}

void Products::multiply(const WeightMatrix& matrix, const Product& product) { queue(matrix, product, 0); }

void Products::project(const Projection& projection, const Product& product) {
  dispatcher_.together([&] {
    for (int i = 0; i < projection.count; ++i) {
      Product part = product;
      part.out = product.out.columns(projection.starts[i], projection.matrices[i].rows);
      multiply(projection.matrices[i], part);
    }
  });
}

void Products::run_mlps(Path path, Rows in, std::span<const MlpJob> jobs, Write write) {
  const auto is_paired = [&](const MlpJob& job) {
    return path == Path::kDecode && lie_in_a_pair(job.weights.gate, job.weights.up);
  };
  dispatcher_.together([&] {
    for (const MlpJob& job : jobs) {
      const MlpWeights& mlp = job.weights;
      queue(mlp.gate, {path, in, job.hidden, kFinishSilu, job.experts},
            is_paired(job) ? mlp.up.at.offset - mlp.gate.at.offset : 0);
    }
  });
  dispatcher_.together([&] {
    for (const MlpJob& job : jobs) {
      if (!is_paired(job)) multiply(job.weights.up, {path, in, job.hidden, kFinishMultiply, job.experts});
    }
  });
  dispatcher_.together([&] {
    for (const MlpJob& job : jobs)
      multiply(job.weights.down, {path, job.hidden.with(in.precision), job.out, finish_of(write), job.experts});
  });
}

void Products::queue(const WeightMatrix& matrix, const Product& product, size_t second_matrix) {
  const Format format = matrix.format;
  const bool is_prompt = product.path == Path::kPrompt;
  ProductArguments arguments{.inputs = resolve(product.in.columns(0, matrix.columns)),
                             .outputs = resolve(product.out.columns(0, matrix.rows)),
                             .weights = product.experts ? matrix.at.offset : address_of(matrix.at),
                             .codebook = codebook_of(format.scheme),
                             .tokens = product.in.count,
                             .choices_per_input = 1,
                             .finish = product.finish,
                             .second_matrix = static_cast<int>(second_matrix),
                             .panel_bytes = static_cast<int>(matrix.panel_bytes),
                             .block_bytes = matrix.block_bytes,
                             .header_bytes = matrix.header_bytes,
                             .floats_bytes = matrix.floats_bytes,
                             .block_units_shift = matrix.block_shift - std::countr_zero(unsigned{kUnitColumns}),
                             .scale_type = static_cast<int>(format.type),
                             .multiplier = is_superblock(format.scheme) ? superblock_of(format.scheme).multiplier : 1};
  const int group_tokens = is_prompt ? kTileSize : kPanelTokens;
  Grid grid{is_prompt ? divide_up(matrix.rows, kTileSize) : matrix.panels, divide_up(product.in.count, group_tokens)};
  int busy_groups = grid.y;
  if (const ExpertChoices* experts = product.experts) {
    const Routing& routing = experts->routing;
    Arena arena(routing.groups);
    const Grouping grouping(arena, routing.shape, routing.logits.count);
    arguments.blobs = experts->blobs;
    arguments.choices = address_of(is_prompt ? grouping.sorted : routing.experts);
    arguments.tiles = address_of(grouping.tiles);
    arguments.choices_per_input = routing.choices() / product.in.count;
    grid.y = is_prompt ? grouping.tile_count : routing.choices();
    busy_groups = std::min(grid.y, experts->present * divide_up(routing.logits.count, is_prompt ? kTileSize : 1));
  }
  // A decode step's workgroup takes about as long for one token as for its most.
  grid.work =
      static_cast<double>(busy_groups) * group_tokens * matrix.rows * matrix.columns * (second_matrix > 0 ? 2 : 1);
  dispatcher_.run(choose_kernel(format, product), arguments, grid);
}

Kernel Products::choose_kernel(Format format, const Product& product) const {
  Kernel kernel{"float_tile_product", constants_of(format)};
  const auto own_constants = [&](std::initializer_list<int> constants) {
    std::ranges::copy(constants, kernel.constants.begin() + kFirstOwnConstant);
  };
  const int is_fine = product.in.precision == Precision::kFine;
  if (product.path == Path::kDecode) {
    // With one token, rounding the input would cost more than integers save. A larger GPU needs more threads to fill
    // it.
    kernel.shader = "panel_product";
    own_constants({context_.adapter.shares_memory() ? 128 : 256});
  } else if (format.bits != 0 && context_.level == Level::kDots) {
    kernel.shader = "dot_tile_product";
    own_constants({is_fine});
  } else if (format.bits != 0 && context_.level == Level::kMatrices) {
    const MatrixShape shape = context_.adapter.matrices.value();
    kernel.shader = "matrix_tile_product";
    kernel.subgroup_size = shape.subgroup_size;
    own_constants({is_fine, shape.tokens, shape.rows, shape.columns, shape.subgroup_size});
  }
  return kernel;
}

Address Products::codebook_of(Scheme scheme) {
  if (!has_table(scheme)) return 0;
  auto found = codebooks_.find(scheme);
  if (found == codebooks_.end()) {
    const std::vector<uint32_t> words = expand_codebook(scheme);
    found = codebooks_.try_emplace(scheme, context_, sizeof(uint32_t) * words.size(), Use::kTables).first;
    std::memcpy(found->second.mapped(), words.data(), found->second.bytes());
  }
  return found->second.address();
}

}  // namespace sluice::vulkan
