#include "text/tokenizer.h"

#include <algorithm>

#include "base/error.h"
#include "formats/layout/model_texts.h"
#include "text/nfc.h"
#include "text/tiktoken_file.h"
#include "text/tokenizer_config.h"
#include "text/tokenizer_file.h"
#include "text/unicode.h"

namespace sluice {
namespace {

// Positions in a word are 32 bits wide.
constexpr size_t kMaxInputBytes = size_t{256} << 20;

bool covers(std::span<const ByteRange> ranges, size_t offset) {
  const auto range = std::partition_point(ranges.begin(), ranges.end(), [&](ByteRange r) { return r.end <= offset; });
  return range != ranges.end() && range->begin <= offset;
}

std::string_view slice(std::string_view text, ByteRange range) {
  return text.substr(range.begin, range.end - range.begin);
}

}  // namespace

struct Tokenizer::Pipeline {
  // Whether to take a match, given the offsets of its first and last byte in the caller's text.
  using Filter = std::function<bool(const AddedToken&, size_t first, size_t last)>;

  struct Output {
    std::vector<int32_t> ids;
    Bpe::Scratch scratch;
  };

  explicit Pipeline(TokenizerSpec spec)
      : added_tokens(std::move(spec.added_tokens)),
        nfc(spec.nfc),
        pre_tokenizer(std::move(spec.pre_tokenizer)),
        prefix(std::move(spec.prefix)),
        suffix(std::move(spec.suffix)) {
    if (spec.word_piece) {
      word_piece = std::make_unique<WordPiece>(*spec.word_piece, spec.model);
    } else {
      bpe = std::make_unique<Bpe>(spec.model);
    }
    std::vector<AddedToken> raw;
    std::vector<AddedToken> normalized;
    for (const AddedToken& token : added_tokens) {
      (token.normalized ? normalized : raw).push_back(token);
      if (token.normalized && nfc) normalized.back().content = NfcText(token.content).text();
      if (token.normalized && word_piece) normalized.back().content = word_piece->normalize(token.content);
      added_by_id.push_back(&token);
    }
    std::erase_if(normalized, [](const AddedToken& token) { return token.content.empty(); });
    raw_matcher = AddedTokenMatcher(std::move(raw));
    normalized_matcher = AddedTokenMatcher(std::move(normalized));
    std::sort(added_by_id.begin(), added_by_id.end(), [](auto* a, auto* b) { return a->id < b->id; });
  }

  const AddedToken* added_token(int32_t id) const {
    const auto at = std::partition_point(added_by_id.begin(), added_by_id.end(), [&](auto* t) { return t->id < id; });
    return at != added_by_id.end() && (*at)->id == id ? *at : nullptr;
  }

  std::vector<int32_t> encode(std::string_view text, const Filter& accept) const {
    if (text.size() > kMaxInputBytes) fail("the text is larger than the limit of {} MiB", kMaxInputBytes >> 20);
    check_utf8(text, "the text");
    Output out;
    raw_matcher.split(
        text, [&](const AddedToken& token, ByteRange match) { return accept(token, match.begin, match.end - 1); },
        [&](ByteRange part) { normalize_and_encode(slice(text, part), part.begin, accept, out); }, out.ids);
    return std::move(out.ids);
  }

  // `start` is where `text` lies in the caller's text.
  void normalize_and_encode(std::string_view text, size_t start, const Filter& accept, Output& out) const {
    if (word_piece) return encode_word_pieces(text, start, accept, out);
    const NfcText normalized(nfc ? text : "");
    if (nfc) text = normalized.text();
    const auto accept_match = [&](const AddedToken& token, ByteRange match) {
      return accept(token, start + normalized.original_offset(match.begin),
                    start + normalized.original_offset(match.end - 1));
    };
    normalized_matcher.split(
        text, accept_match, [&](ByteRange part) { split_and_encode(slice(text, part), 0, out); }, out.ids);
  }

  // BERT's normalizer keeps no offsets, so a match counts as all of `text`.
  void encode_word_pieces(std::string_view text, size_t start, const Filter& accept, Output& out) const {
    const std::string normalized = word_piece->normalize(text);
    normalized_matcher.split(
        normalized, [&](const AddedToken& token, ByteRange) { return accept(token, start, start + text.size() - 1); },
        [&](ByteRange part) { word_piece->encode(slice(normalized, part), out.ids); }, out.ids);
  }

  void split_and_encode(std::string_view text, size_t step, Output& out) const {
    if (step < pre_tokenizer.splitters.size()) {
      pre_tokenizer.splitters[step].split(text, [&](std::string_view part) { split_and_encode(part, step + 1, out); });
    } else if (pre_tokenizer.add_prefix_space && text[0] != ' ') {
      split_and_encode(std::string(1, ' ').append(text), step, out);
    } else if (pre_tokenizer.word_splitter) {
      pre_tokenizer.word_splitter->split(text, [&](std::string_view word) { bpe->encode(word, out.scratch, out.ids); });
    } else {
      bpe->encode(text, out.scratch, out.ids);
    }
  }

  // One of the two.
  std::unique_ptr<const Bpe> bpe;
  std::unique_ptr<const WordPiece> word_piece;
  std::vector<AddedToken> added_tokens;
  std::vector<const AddedToken*> added_by_id;
  AddedTokenMatcher raw_matcher;
  AddedTokenMatcher normalized_matcher;
  bool nfc;
  PreTokenizer pre_tokenizer;
  std::vector<int32_t> prefix, suffix;
};

Tokenizer Tokenizer::load(const FileSet& model) {
  const ModelTexts files(model);
  return read(files, files.contains(kTiktokenFile) && !files.contains(kTokenizerFile) ? kTiktokenFile : kTokenizerFile);
}

Tokenizer Tokenizer::read(const FileSet& files, const std::string& name) {
  const auto naming_the_file = [&](const auto& work) {
    try {
      return work();
    } catch (const Error& error) {
      fail("{}: {}", files.describe(name), error.what());
    }
  };
  std::string text = files.read_text(name);
  TokenizerSpec spec = naming_the_file([&] {
    return name == kTiktokenFile ? TokenizerSpec{.model = parse_tiktoken_file(text)} : parse_tokenizer_file(text);
  });
  std::string().swap(text);  // Freed before the tables are built, for a lower peak.
  if (name == kTokenizerFile) apply_tokenizer_config(files, spec);
  if (name == kTiktokenFile) complete_tiktoken_spec(files, spec);
  return naming_the_file([&] { return Tokenizer(std::make_unique<const Pipeline>(std::move(spec))); });
}

Tokenizer::Tokenizer(std::unique_ptr<const Pipeline> pipeline) : pipeline_(std::move(pipeline)) {}
Tokenizer::Tokenizer(Tokenizer&&) noexcept = default;
Tokenizer& Tokenizer::operator=(Tokenizer&&) noexcept = default;
Tokenizer::~Tokenizer() = default;

std::vector<int32_t> Tokenizer::encode(std::string_view text) const { return encode_quoted(text, {}); }

std::vector<int32_t> Tokenizer::encode_plain(std::string_view text) const {
  return pipeline_->encode(text, [](const AddedToken&, size_t, size_t) { return false; });
}

std::vector<int32_t> Tokenizer::encode_quoted(std::string_view text, std::span<const ByteRange> quoted) const {
  // Only the ends count, because some templates build their markers as '<|' + message.role + '|>'.
  return pipeline_->encode(text, [&](const AddedToken&, size_t first, size_t last) {
    return !covers(quoted, first) && !covers(quoted, last);
  });
}

std::vector<int32_t> Tokenizer::prefix() const { return pipeline_->prefix; }

std::vector<int32_t> Tokenizer::suffix() const { return pipeline_->suffix; }

std::string_view Tokenizer::piece(int32_t id) const {
  const AddedToken* token = pipeline_->added_token(id);
  if (token != nullptr) return token->content;
  return pipeline_->word_piece ? pipeline_->word_piece->piece(id) : pipeline_->bpe->piece(id);
}

bool Tokenizer::is_special(int32_t id) const {
  const AddedToken* token = pipeline_->added_token(id);
  return token != nullptr && token->special;
}

std::optional<int32_t> Tokenizer::find(std::string_view added_token) const {
  for (const AddedToken& token : pipeline_->added_tokens) {
    if (token.content == added_token) return token.id;
  }
  return std::nullopt;
}

int32_t Tokenizer::size() const {
  const auto& added = pipeline_->added_by_id;
  const int32_t pieces = pipeline_->word_piece ? pipeline_->word_piece->size() : pipeline_->bpe->size();
  return std::max(pieces, added.empty() ? 0 : added.back()->id + 1);
}

}  // namespace sluice
