#include "backend/vulkan/products.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "backend/vulkan/codebooks.h"
#include "formats/layout/superblocks.h"

namespace sluice::vulkan {
namespace {

// The first specialisation constant that is a kernel's own. The others are in shaders/weights.glsl.
constexpr int kFirstOwnConstant = 7, kWholeUnitsConstant = 12;
constexpr int kLeastPanelThreads = 128;
// In floats they take half of the 32 KiB that a workgroup has, and the threads' sums take the rest.
constexpr int kMostStagedUnits = 128;

decltype(Kernel::constants) constants_of(Format format) {
  if (format.bits == 0) return {0, 0, static_cast<int>(format.type), 0, 0, 0, 8};
  const Superblock about = is_superblock(format.scheme) ? superblock_of(format.scheme) : Superblock{};
  return {static_cast<int>(format.scheme), format.bits,      static_cast<int>(format.type),
          format.group < kUnitColumns,     about.extra_bits, about.factor_bits,
          std::max(8, about.index_bits)};
}

Kernel kernel_for(std::string_view shader, const Matrix& matrix, std::initializer_list<int> own_constants) {
  Kernel kernel{shader, constants_of(matrix.format)};
  kernel.constants[kWholeUnitsConstant] = matrix.columns % kUnitColumns == 0;
  std::ranges::copy(own_constants, kernel.constants.begin() + kFirstOwnConstant);
  return kernel;
}

int rounded_row_bytes(Level level, Precision precision, int columns) {
  constexpr int kPieceBytes = 16;
  // The scale's piece comes with a spare one, since GPUs read 32 bytes at a time.
  constexpr int kScaleBytes = 2 * kPieceBytes;
  const int units = columns / kUnitColumns, is_fine = precision == Precision::kFine;
  if (level == Level::kDots) return units * kPieceBytes * (kDigitPieces + is_fine * kLowDigitPieces);
  return units * kPieceBytes * (kHalfPieces + is_fine * kLowHalfPieces) + kScaleBytes;
}

// Then they are one matrix, which saves a dispatch.
bool continues(const WeightMatrix& first, const WeightMatrix& next) {
  return first.format == next.format && first.rows % kPanelRows == 0 && first.at.buffer == next.at.buffer &&
         first.at.offset + first.bytes == next.at.offset && first.bytes + next.bytes <= INT32_MAX;
}

// Then one workgroup of a decode step can take a panel of each.
bool lie_in_a_pair(const WeightMatrix& gate, const WeightMatrix& up) {
  return gate.format == up.format && gate.at.buffer == up.at.buffer && up.at.offset > gate.at.offset &&
         up.at.offset - gate.at.offset <= INT32_MAX;
}

}  // namespace

// Each expert's last tile may be short.
Grouping::Grouping(Arena& arena, const MoeShape& shape, int rows)
    : tile_count(rows * shape.per_token / kTileTokens + std::min(shape.experts, rows * shape.per_token)),
      sorted(arena.take<int32_t>(rows * shape.per_token)),
      tiles(arena.take<ExpertTile>(tile_count)) {}

int rounded_block_bytes(Level level) {
  return level == Level::kPlain ? 0 : rounded_row_bytes(level, Precision::kFine, kBlockColumns);
}

void Products::multiply(std::span<const Term> terms) {
  const auto rounding =
      std::ranges::find_if(terms, [&](const Term& term) { return takes_rounded(term.matrix, term.product); });
  if (rounding != terms.end()) round(rounding->product.in, rounding->matrix.columns);
  dispatcher_.together([&] {
    for (const Term& term : terms) queue(term.matrix, term.product, 0);
  });
}

void Products::project(const Projection& projection, const Product& product) {
  std::vector<WeightMatrix> matrices;
  std::vector<int> starts;
  for (int i = 0; i < projection.count; ++i) {
    const WeightMatrix& next = projection.matrices[i];
    if (i > 0 && continues(matrices.back(), next)) {
      static_cast<Matrix&>(matrices.back()) = make_matrix(next.format, matrices.back().rows + next.rows, next.columns);
      continue;
    }
    matrices.push_back(next);
    starts.push_back(projection.starts[i]);
  }
  std::vector<Term> terms;
  for (size_t i = 0; i < matrices.size(); ++i) {
    terms.push_back({matrices[i], product});
    terms.back().product.out = product.out.columns(starts[i], matrices[i].rows);
  }
  multiply(terms);
}

void Products::run_mlps(Path path, Rows in, bool& is_rounded, std::span<const MlpJob> jobs, Write write) {
  const auto is_paired = [&](const MlpJob& job) {
    return path == Path::kDecode && lie_in_a_pair(job.weights.gate, job.weights.up);
  };
  const auto into_hidden = [&](const MlpJob& job, int finish) {
    return Product{path, in, job.hidden, finish, job.experts};
  };
  const auto from_hidden = [&](const MlpJob& job) {
    return Product{path, job.hidden.with(in.precision), job.out, finish_of(write), job.experts};
  };
  for (const MlpJob& job : jobs) {
    const Product product = into_hidden(job, kFinishSet);
    const bool is_needed = takes_rounded(job.weights.gate, product) || takes_rounded(job.weights.up, product);
    if (is_needed && !std::exchange(is_rounded, true)) round(in, job.weights.gate.columns);
  }
  dispatcher_.together([&] {
    for (const MlpJob& job : jobs) {
      const MlpWeights& mlp = job.weights;
      queue(mlp.gate, into_hidden(job, kFinishSilu), is_paired(job) ? mlp.up.at.offset - mlp.gate.at.offset : 0);
    }
  });
  dispatcher_.together([&] {
    for (const MlpJob& job : jobs) {
      if (!is_paired(job)) queue(job.weights.up, into_hidden(job, kFinishMultiply), 0);
    }
  });
  dispatcher_.together([&] {
    for (const MlpJob& job : jobs) {
      const Product product = from_hidden(job);
      if (takes_rounded(job.weights.down, product)) round(product.in, job.weights.down.columns, job.experts);
    }
  });
  dispatcher_.together([&] {
    for (const MlpJob& job : jobs) queue(job.weights.down, from_hidden(job), 0);
  });
}

// A decode step's kernel rounds its few inputs by itself.
bool Products::takes_rounded(const WeightMatrix& matrix, const Product& product) const {
  return product.path == Path::kPrompt && matrix.format.bits != 0 && context_.level != Level::kPlain;
}

RowsAt Products::rounded_rows(Rows in, int columns) const {
  if (!in.rounded) throw std::logic_error("rows that feed a matrix have no room for their rounded copy");
  return {address_of(in.rounded), rounded_row_bytes(context_.level, in.precision, columns) / int{sizeof(float)},
          columns};
}

void Products::round(Rows in, int columns, const ExpertChoices* experts) {
  const int ranks = experts ? experts->routing.shape.per_token : 1;
  dispatcher_.run(
      {context_.level == Level::kDots ? "round_to_digits" : "round_to_halves", {in.precision == Precision::kFine}},
      RoundArguments{resolve(in.columns(0, columns)), rounded_rows(in, columns), experts ? experts->blobs : 0,
                     experts ? address_of(experts->routing.experts) : 0, ranks},
      {ranks, in.count / ranks});
}

void Products::queue(const WeightMatrix& matrix, const Product& product, size_t second_matrix) {
  const Format format = matrix.format;
  const bool is_prompt = product.path == Path::kPrompt;
  const bool is_rounded = takes_rounded(matrix, product);
  ProductArguments arguments{
      .inputs = is_rounded ? rounded_rows(product.in, matrix.columns) : resolve(product.in.columns(0, matrix.columns)),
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
      .multiplier = is_superblock(format.scheme) ? superblock_of(format.scheme).multiplier : 1};
  const int group_tokens = is_prompt ? kTileTokens : panel_tokens(matrix, product);
  const int tile_rows = is_rounded && context_.level == Level::kMatrices ? kMatrixTileRows : kTileRows;
  Grid grid{is_prompt ? divide_up(matrix.rows, tile_rows) : matrix.panels, divide_up(product.in.count, group_tokens)};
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
    busy_groups = std::min(grid.y, experts->present * divide_up(routing.logits.count, is_prompt ? kTileTokens : 1));
  }
  // A decode step's workgroup takes about as long for one token as for its most.
  grid.work = static_cast<double>(busy_groups) * std::max(group_tokens, kPanelTokens) * matrix.rows * matrix.columns *
              (second_matrix > 0 ? 2 : 1);
  dispatcher_.run(is_prompt ? tile_kernel(matrix, product)
                            : panel_kernel(matrix, group_tokens, arguments.choices_per_input, second_matrix > 0),
                  arguments, grid);
}

// They decide the order of the sums, so they depend on nothing but the format, the columns and the GPU. A large GPU
// needs many to fill it, above all for F32, which files keep for routers: matrices with few panels and many bytes in
// each.
int Products::panel_threads(const Matrix& matrix) const {
  if (context_.adapter.shares_memory()) return kLeastPanelThreads;
  const bool is_f32 = matrix.format == Format{FloatType::kF32};
  const int units_each = is_f32 ? 1 : 4;
  const int wanted = std::max(kLeastPanelThreads, matrix.columns / kUnitColumns / units_each * kPanelRows);
  return static_cast<int>(
      std::bit_floor<unsigned>(std::min({wanted, is_f32 ? 1024 : 512, context_.adapter.most_threads})));
}

// As many as shared memory has room for.
int Products::panel_tokens(const Matrix& matrix, const Product& product) const {
  const bool has_room = panel_threads(matrix) / kPanelRows * kPanelTokens <= kMostStagedUnits;
  return has_room && !product.experts && product.in.count > 1 ? kPanelTokens : 1;
}

Kernel Products::panel_kernel(const Matrix& matrix, int tokens, int choices_per_input, bool is_pair) const {
  const int threads = panel_threads(matrix), splits = threads / kPanelRows;
  const bool is_quantised = matrix.format.bits != 0;
  const bool fetches_two =
      is_quantised && matrix.columns / kUnitColumns % (2 * splits) == 0 && 2 * splits * tokens <= kMostStagedUnits;
  return kernel_for(is_quantised && context_.has_dots() ? "dot_panel_product" : "float_panel_product", matrix,
                    {threads, tokens, is_pair ? 2 : 1, fetches_two ? 2 : 1, choices_per_input});
}

Kernel Products::tile_kernel(const WeightMatrix& matrix, const Product& product) const {
  const int is_fine = product.in.precision == Precision::kFine;
  if (!takes_rounded(matrix, product)) return kernel_for("float_tile_product", matrix, {});
  if (context_.level == Level::kDots) return kernel_for("dot_tile_product", matrix, {is_fine});
  return with_matrix_shape(kernel_for("matrix_tile_product", matrix, {is_fine}), context_.adapter.matrices.value());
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
