#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

namespace sluice {

// A table is cut into tensors of this many rows, so that it is packed, resumed and repaired in pieces.
constexpr int kTablePartRows = 1 << 18;
constexpr int kMaxTableRowWidth = 1024;

// Which rows of a table stand for the n-grams that end in a token. Each head has a run of the table to itself. The
// first heads hash two tokens, the next as many three, and so on.
struct NgramHash {
  struct Head {
    int64_t first_row;
    int64_t rows;
  };

  std::vector<int64_t> multipliers;  // Of the token, of the one before it, and so on.
  std::vector<Head> heads;           // Empty for a model without a table.
  std::vector<int64_t> stored_rows;  // The sizes that a checkpoint's table may have, with padding and without.
  int row_width = 0;
  int32_t end_token = 0;    // An n-gram does not reach back past it, and counts it for whatever it lacks.
  int32_t image_token = 0;  // Stands for each cell of a picture.

  int joined_width() const { return static_cast<int>(heads.size()) * row_width; }

  int64_t rows() const {
    int64_t end = 0;
    for (const Head& head : heads) end = std::max(end, head.first_row + head.rows);
    return end;
  }

  // Appends a row for each head, for each of `tokens`, which follow `earlier`.
  void append_rows(std::span<const int32_t> earlier, std::span<const int32_t> tokens, std::vector<int64_t>& rows) const;
};

}  // namespace sluice
