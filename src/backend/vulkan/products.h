#pragma once

#include <map>

#include "backend/arena.h"
#include "backend/vulkan/dispatcher.h"

namespace sluice::vulkan {

// A prompt's choices sorted by expert, and cut into tiles of one expert each.
struct Grouping {
  Grouping(Arena& arena, const MoeShape& shape, int rows);

  int tile_count;
  Ref<int32_t> sorted;
  Ref<ExpertTile> tiles;
};

// Makes a product run once for each choice of an expert that has a blob.
struct ExpertChoices {
  const Routing& routing;
  Address blobs;  // By expert.
  int present;    // The experts that have one.
};

// The rows that meet a matrix, and what becomes of the sums.
struct Product {
  Path path;
  Rows in;
  Rows out;
  int finish = kFinishSet;
  const ExpertChoices* experts = nullptr;
};

inline int finish_of(Write write) { return write == Write::kAdd ? kFinishAdd : kFinishSet; }

// The room that a block of inputs needs for its rounded copy. Products keep that to themselves: they write it just
// before they read it, and only in a prompt.
int rounded_block_bytes(Level level);

// Picks and queues the kernels that multiply weights.
class Products {
 public:
  Products(const Context& context, Dispatcher& dispatcher) : context_(context), dispatcher_(dispatcher) {}

  // The products have the same inputs, and run side by side.
  struct Term {
    const WeightMatrix& matrix;
    Product product;
  };
  void multiply(std::span<const Term> terms);
  void project(const Projection& projection, const Product& product);

  // An expert's weights are named by their offset in its blob, without a buffer.
  struct MlpJob {
    MlpWeights weights;
    Rows hidden;
    Rows out;
    const ExpertChoices* experts = nullptr;
  };
  // The jobs go through each step side by side.
  // `is_rounded` says whether an earlier call has rounded `in`, and is kept true to that.
  void run_mlps(Path path, Rows in, bool& is_rounded, std::span<const MlpJob> jobs, Write write);

 private:
  void queue(const WeightMatrix& matrix, const Product& product, size_t second_matrix);
  bool takes_rounded(const WeightMatrix& matrix, const Product& product) const;
  RowsAt rounded_rows(Rows in, int columns) const;
  void round(Rows in, int columns, const ExpertChoices* experts = nullptr);
  int panel_threads(const Matrix& matrix) const;
  int panel_tokens(const Matrix& matrix, const Product& product) const;
  Kernel panel_kernel(const Matrix& matrix, int tokens, int choices_per_input, bool is_pair) const;
  Kernel tile_kernel(const WeightMatrix& matrix, const Product& product) const;
  Address codebook_of(Scheme scheme);

  const Context& context_;
  Dispatcher& dispatcher_;
  std::map<Scheme, Allocation> codebooks_;
};

}  // namespace sluice::vulkan
