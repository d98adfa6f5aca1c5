#include "service/infill.h"

#include <set>

#include "base/sizes.h"
#include "formats/layout/model_texts.h"

namespace sluice {

bool names_infill_markers(const FileSet& model) {
  constexpr size_t kPieceBytes = kMiB, kOverlapBytes = 16;
  std::set<std::string_view> missing{"fim_prefix", "fim_suffix", "fim_middle"};
  const ModelTexts files(model);
  for (const char* name : {"tokenizer_config.json", "added_tokens.json", "tokenizer.json"}) {
    if (missing.empty() || !files.contains(name)) continue;
    const std::shared_ptr<const ByteSource> file = files.open(name);
    std::string piece;
    for (uint64_t at = 0; at < file->size() && !missing.empty(); at += kPieceBytes) {
      piece.resize(std::min<uint64_t>(kPieceBytes + kOverlapBytes, file->size() - at));
      file->read(at, std::as_writable_bytes(std::span(piece)));
      std::erase_if(missing, [&](std::string_view marker) { return piece.find(marker) != std::string::npos; });
    }
  }
  return missing.empty();
}

std::optional<InfillMarkers> InfillMarkers::find(const Tokenizer& tokenizer, std::vector<int32_t> end_tokens) {
  // Qwen has bars in its markers, and Granite, like StarCoder, none.
  const auto marker = [&](const char* name) {
    const std::optional<int32_t> with_bars = tokenizer.find(fmt::format("<|{}|>", name));
    return with_bars ? with_bars : tokenizer.find(fmt::format("<{}>", name));
  };
  const std::optional<int32_t> prefix = marker("fim_prefix"), suffix = marker("fim_suffix"),
                               middle = marker("fim_middle");
  if (!prefix || !suffix || !middle) return std::nullopt;
  InfillMarkers markers(tokenizer);
  markers.prefix_ = *prefix;
  markers.suffix_ = *suffix;
  markers.middle_ = *middle;
  markers.repository_ = marker("repo_name");
  markers.file_ = marker("file_sep");
  for (const std::optional<int32_t>& token :
       {prefix, suffix, middle, markers.repository_, markers.file_, marker("fim_pad"), marker("endoftext")}) {
    if (token) end_tokens.push_back(*token);
  }
  markers.end_tokens_ = std::move(end_tokens);
  return markers;
}

std::vector<int32_t> InfillMarkers::prompt(std::string_view before_cursor, const Infill& infill) const {
  std::vector<int32_t> tokens = tokenizer_->prefix();
  const auto add = [&](std::optional<int32_t> marker, std::string_view text) {
    if (marker) tokens.push_back(*marker);
    const std::vector<int32_t> more = tokenizer_->encode_plain(text);
    tokens.insert(tokens.end(), more.begin(), more.end());
  };
  // Other files come first, as in Qwen2.5-Coder's training on whole repositories. Editors name neither of these two.
  if (!infill.other_files.empty()) {
    if (repository_) add(repository_, "project\n");
    for (const Infill::OtherFile& file : infill.other_files)
      add(file_, fmt::format("{}\n{}{}", file.name, file.text, file_ ? "" : "\n\n"));
    if (file_) add(file_, "current\n");
  }
  add(prefix_, before_cursor);
  add(suffix_, infill.suffix);
  tokens.push_back(middle_);
  return tokens;
}

size_t LineLimits::take(std::string_view piece) {
  const double seconds = (since_first_piece_ ? *since_first_piece_ : since_first_piece_.emplace()).seconds();
  for (size_t at = 0; at < piece.size(); ++at) {
    if (piece[at] == '\n') {
      if (max_seconds_ && seconds > *max_seconds_) return at;
      indent_ = 0;
    } else if (indent_ && (piece[at] == ' ' || piece[at] == '\t')) {
      ++*indent_;
    } else if (indent_ && piece[at] != '\r') {
      if (*indent_ < least_indent_) return at;
      indent_.reset();
    }
  }
  return piece.size();
}

}  // namespace sluice
