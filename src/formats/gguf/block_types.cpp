#include "formats/gguf/block_types.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "base/os/cpu_features.h"
#include "formats/layout/planes.h"
#include "formats/layout/superblocks.h"

namespace sluice::gguf {
namespace {

constexpr int kLanes = 4;
using Lanes = FourRows;
using LanePointers = RowPointers;

#include "formats/gguf/block_layouts.inl"

std::span<const BlockType> block_types() {
#if defined(__x86_64__)
  if (has_avx2()) return kBlockTypesWithAvx2;
#endif
  return kTypes;
}

constexpr std::pair<uint32_t, const char*> kUnsupportedTypes[] = {
    {9, "Q8_1"},      {15, "Q8_K"},     {24, "I8"},       {25, "I16"},   {26, "I32"},   {27, "I64"}, {28, "F64"},
    {31, "Q4_0_4_4"}, {32, "Q4_0_4_8"}, {33, "Q4_0_8_8"}, {34, "TQ1_0"}, {35, "TQ2_0"}, {41, "Q1_0"}};

}  // namespace

const BlockType* find_block_type(uint32_t id, int64_t columns) {
  const BlockType* found = nullptr;
  for (const BlockType& type : block_types()) {
    if (type.id == id && (!found || columns % found->format.block_columns() != 0)) found = &type;
  }
  return found;
}

std::string type_name(uint32_t id) {
  if (const BlockType* type = find_block_type(id)) return type->name;
  for (const auto& [known, name] : kUnsupportedTypes) {
    if (known == id) return name;
  }
  return "number " + std::to_string(id);
}

std::string supported_type_names() {
  std::string names;
  for (const BlockType& type : block_types()) {
    if (&type == find_block_type(type.id)) names.append(names.empty() ? "" : ", ").append(type.name);
  }
  return names;
}

}  // namespace sluice::gguf
