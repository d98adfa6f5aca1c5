#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "base/file.h"

namespace sluice {

struct StoredTensor {
  std::string name;
  std::string type;  // As the header spells it: "BF16", "U32".
  std::vector<int64_t> shape;
  FileRange range;
};

// The tensors of a folder's safetensors files, each checked to lie within its file.
class Safetensors {
 public:
  explicit Safetensors(const std::filesystem::path& folder);

  const StoredTensor* find(const std::string& name) const;
  // Fails, naming the file that should hold it.
  const StoredTensor& get(const std::string& name) const;
  bool written_by_mlx() const { return written_by_mlx_; }

 private:
  void add_file(const std::filesystem::path& path);

  std::filesystem::path folder_;
  std::deque<InputFile> files_;
  std::map<std::string, StoredTensor> tensors_;
  bool written_by_mlx_ = false;
};

bool holds_safetensors(const std::filesystem::path& folder);

}  // namespace sluice
