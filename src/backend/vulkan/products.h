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

// Picks and queues the kernels that multiply weights.
class Products {
 public:
  Products(const Context& context, Dispatcher& dispatcher) : context_(context), dispatcher_(dispatcher) {}

  void multiply(const WeightMatrix& matrix, const Product& product);
  void project(const Projection& projection, const Product& product);

  // An expert's weights are named by their offset in its blob, without a buffer.
  struct MlpJob {
    MlpWeights weights;
    Rows hidden;
    Rows out;
    const ExpertChoices* experts = nullptr;
  };
  // The jobs go through each step side by side.
  void run_mlps(Path path, Rows in, std::span<const MlpJob> jobs, Write write);

 private:
  void queue(const WeightMatrix& matrix, const Product& product, size_t second_matrix);
  Kernel choose_kernel(Format format, const Product& product) const;
  Address codebook_of(Scheme scheme);

  const Context& context_;
  Dispatcher& dispatcher_;
  std::map<Scheme, Allocation> codebooks_;
};

}  // namespace sluice::vulkan
