#pragma once

// An input that stands for several files, each as "\n--NAME SIZE\n" and its first bytes. Zeros fill it up to SIZE, so
// that the fuzzer spends its changes on headers and not on weights.

#include <map>

#include "base/io/file_set.h"

namespace sluice::fuzz {

class Archive final : public FileSet {
 public:
  static constexpr std::string_view kMark = "\n--";

  explicit Archive(std::string_view input);

  std::string describe(const std::string& name) const override { return "model/" + name; }
  bool contains(const std::string& name) const override;
  std::vector<std::string> list(const std::string& folder) const override;
  std::shared_ptr<const ByteSource> open(const std::string& name) const override;

  // Without the zeros, and without the files whose names would lead elsewhere.
  void extract(const std::filesystem::path& folder) const;

 private:
  class PaddedFile;

  void add(std::string_view entry);

  std::map<std::string, std::shared_ptr<const PaddedFile>> files_;
};

}  // namespace sluice::fuzz
