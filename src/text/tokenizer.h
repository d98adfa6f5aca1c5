#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/io/file_set.h"
#include "text/byte_range.h"

namespace sluice {

// A byte-level BPE or a WordPiece tokenizer. Immutable, so threads may share one. Text that is not UTF-8 is an error.
class Tokenizer {
 public:
  // A model's own, from its tokenizer.json or else its tiktoken vocabulary.
  static Tokenizer load(const FileSet& model);
  // A file in the format of tokenizer.json. Only under that name do the files beside it count.
  static Tokenizer load(const std::filesystem::path& file) { return read(Folder(file.parent_path()), file.filename()); }

  Tokenizer(Tokenizer&&) noexcept;
  Tokenizer& operator=(Tokenizer&&) noexcept;
  ~Tokenizer();

  // Matches added tokens, as the tokenizers library does with add_special_tokens=False.
  std::vector<int32_t> encode(std::string_view text) const;
  // Text that spells an added token stays text.
  std::vector<int32_t> encode_plain(std::string_view text) const;
  // As encode, but an added token whose first or last byte lies in one of the sorted `quoted` ranges stays text.
  std::vector<int32_t> encode_quoted(std::string_view text, std::span<const ByteRange> quoted) const;
  // What the post-processor puts before a raw prompt, such as a BOS token. No encode function adds it.
  std::vector<int32_t> prefix() const;
  // What it puts after a whole text, such as BERT's [SEP]. A prompt that is to be continued does not get it.
  std::vector<int32_t> suffix() const;

  // Raw bytes, which need not be whole characters. Empty for spare rows and ids out of range.
  std::string_view piece(int32_t id) const;
  bool is_special(int32_t id) const;
  std::optional<int32_t> find(std::string_view added_token) const;
  // One more than the highest id.
  int32_t size() const;

 private:
  struct Pipeline;
  static Tokenizer read(const FileSet& files, const std::string& name);
  explicit Tokenizer(std::unique_ptr<const Pipeline> pipeline);

  std::unique_ptr<const Pipeline> pipeline_;
};

}  // namespace sluice
