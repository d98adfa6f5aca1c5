#pragma once

#include <map>

#include "base/io/file_set.h"

namespace sluice {

constexpr const char* kTokenizerFile = "tokenizer.json";
constexpr const char* kModulesFile = "modules.json";  // sentence-transformers' list of an embedding model's steps.
constexpr const char* kTiktokenFile = "tiktoken.model";

// A model's files, with those of its tokenizer and its chat template under their usual names at the top. Qwen4 keeps
// some in a subfolder, and a tiktoken vocabulary has no fixed name. Errors name the real files.
class ModelTexts final : public FileSet {
 public:
  // `files` must outlive this.
  explicit ModelTexts(const FileSet& files);

  bool has_tokenizer() const { return contains(kTokenizerFile) || contains(kTiktokenFile); }
  bool has_chat_template() const;

  std::string describe(const std::string& name = "") const override { return files_.describe(place_of(name)); }
  bool contains(const std::string& name) const override { return files_.contains(place_of(name)); }
  std::vector<std::string> list(const std::string& folder = "") const override;
  std::shared_ptr<const ByteSource> open(const std::string& name) const override { return files_.open(place_of(name)); }
  std::string read_text(const std::string& name) const override { return files_.read_text(place_of(name)); }

 private:
  void place_tokenizer();
  void place_template();
  std::string place_of(const std::string& name) const;

  const FileSet& files_;
  std::map<std::string, std::string> places_;  // From a usual name to the real one.
};

}  // namespace sluice
