#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/file_set.h"

namespace sluice {

struct StoredTensor {
  std::string name;
  std::string type;  // As the header spells it: "BF16", "U32".
  std::vector<int64_t> shape;
  const ByteSource* file;
  uint64_t offset;
  size_t bytes;
};

// The tensors of a folder's safetensors files, each checked to lie within its file.
class Safetensors {
 public:
  explicit Safetensors(const FileSet& files);

  const StoredTensor* find(const std::string& name) const;
  // Fails, naming the file that should hold it.
  const StoredTensor& get(const std::string& name) const;
  bool written_by_mlx() const { return written_by_mlx_; }

 private:
  void add_file(const ByteSource& file);

  std::string folder_;
  std::vector<std::shared_ptr<const ByteSource>> files_;
  std::map<std::string, StoredTensor> tensors_;
  bool written_by_mlx_ = false;
};

bool holds_safetensors(const FileSet& files);

}  // namespace sluice
