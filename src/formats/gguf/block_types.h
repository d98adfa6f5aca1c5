#pragma once

// GGUF's tensor types, and how their blocks become the engine's formats. Every value stays as it is.

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "formats/layout/planes.h"

namespace sluice::gguf {

struct BlockType {
  uint32_t id;
  const char* name;
  int values;  // Of a block.
  int bytes;
  Format format;
  // Writes up to 16 rows into a panel, whose further rows are then unspecified. Null for floats.
  void (*arrange)(const Matrix& matrix, const std::byte* rows, int count, float tensor_scale,
                  std::byte* panel) = nullptr;
  bool has_tensor_scale = false;  // Its values are multiplied by the tensor NAME.scale, if there is one.

  uint64_t bytes_of(uint64_t elements) const { return elements / values * bytes; }
};

// The same types, arranged more quickly. Only on x86-64.
extern const std::span<const BlockType> kBlockTypesWithAvx2;

// Null unless it is supported. The width of the rows may choose between two formats.
const BlockType* find_block_type(uint32_t id, int64_t columns = 0);

// Of any type, supported or not.
std::string type_name(uint32_t id);
std::string supported_type_names();

}  // namespace sluice::gguf
