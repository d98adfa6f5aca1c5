#pragma once

// A model's tensors, and how other people's files hold them. Families declare them, and importers follow this data.

#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

#include "formats/layout/matrix.h"

namespace sluice {

constexpr const char* kEmbeddingName = "embed_tokens";

// From a row of the engine's matrix to a row of the stored one.
using RowMap = std::function<int64_t(int64_t)>;

// The stored matrix is `groups` runs, each with a piece of every size in turn. The engine's has piece `first` of all
// runs, then the next piece of all runs, for as long as it lasts.
RowMap gathered_rows(int groups, std::vector<int> sizes, size_t first);

// One way in which a kind of file holds a tensor.
struct Spelling {
  // In a checkpoint, what follows the decoder's prefix; a matrix's lacks ".weight", since it may be several tensors.
  std::string name;
  std::vector<int64_t> shape;  // Empty if it is the tensor's own.
  RowMap row;                  // Empty if the rows are the same.
  bool is_logarithm = false;   // The tensor is -exp() of what is stored.
  bool has_prefix = true;      // Else the name is whole.
  int first_column = 0;        // Of the stored matrix, in GGUF.
};

// A name may have "{}" for the number of an expert or a shard.
inline bool is_numbered(const std::string& name) { return name.find("{}") != std::string::npos; }
inline std::string numbered(std::string name, size_t number) {
  return is_numbered(name) ? name.replace(name.find("{}"), 2, std::to_string(number)) : name;
}

// An importer takes the first spelling that its file has. If there is none, its error names the last.
using Spellings = std::vector<Spelling>;

// A weight outside the routed experts.
struct Tensor {
  // Only the core is loaded with the model. A table is read row by row, and the tower for each image.
  enum class Part : uint8_t { kCore, kTable, kVision };
  enum class Role : uint8_t {
    kOther,
    kEmbeddings,
    kHead,
    kAttention,
    kDeltaNet,
    kRouter,
    kSharedExpert,
    kNorm,         // Holds the gain itself, even where checkpoints store it less 1.
    kGatedNorm,    // A delta net's, which they store whole.
    kConvolution,  // [tap][channel], where files have [channel][tap].
    // A part of the n-gram table. Its spellings name the whole table, with "{}" for the number of a shard.
    kNgrams,
  };

  std::string name;        // In a packed model: Hugging Face's, less the prefix and ".weight".
  Matrix matrix;           // Without data.
  bool is_vector = false;  // Then it is rows x columns plain F32 values, not panels.
  Part part = Part::kCore;
  Role role = Role::kOther;
  bool is_gate = false;  // Its outputs are ranked or steer whole heads, so it keeps more bits than its neighbours.
  Spellings checkpoint;
  Spellings gguf;
  int64_t first_row = 0;  // Of a part, within its table.

  size_t bytes() const { return is_vector ? sizeof(float) * matrix.rows * matrix.columns : matrix.bytes; }
};

// One way in which a kind of file holds a layer's routed experts. A name with "{}" in it is one expert's matrix, and
// any other is those of all experts, stacked. If `gate` and `up` are the same, each expert's up follows its gate.
struct ExpertSpelling {
  std::string gate, up, down;
};

struct ExpertSpellings {
  std::vector<ExpertSpelling> checkpoint;
  std::vector<ExpertSpelling> gguf;
};

// The first spelling that `is_stored` finds, or else the last.
template <class Kind>
const Kind& choose_spelling(const std::vector<Kind>& spellings, const auto& is_stored) {
  for (const Kind& spelling : spellings) {
    if (&spelling == &spellings.back() || is_stored(spelling)) return spelling;
  }
  throw std::logic_error("a tensor was declared without a name for this kind of file");
}

}  // namespace sluice
