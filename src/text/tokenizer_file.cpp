#include "text/tokenizer_file.h"

#include <array>
#include <cctype>
#include <charconv>

#include "base/encoding/json.h"
#include "base/error.h"
#include "text/unicode.h"

namespace sluice {
namespace {

// Pieces spell printable Latin-1 bytes as themselves, and the 68 others, in order, from U+0100 on.
constexpr auto kByteOfCode = [] {
  std::array<int16_t, 256 + 68> bytes{};
  bytes.fill(-1);
  size_t next_code = 256;
  for (int16_t byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > ' ' && byte <= '~') || (byte > 0xA0 && byte != 0xAD);
    bytes[printable ? byte : next_code++] = byte;
  }
  return bytes;
}();

// Whether `spelled` keeps to the byte alphabet. If it does, `bytes` is what it stands for.
bool unspell(std::string_view spelled, std::string& bytes) {
  bytes.clear();
  for (size_t at = 0; at < spelled.size();) {
    const Character character = character_at(spelled, at);
    if (character.code >= kByteOfCode.size() || kByteOfCode[character.code] < 0) return false;
    bytes += static_cast<char>(kByteOfCode[character.code]);
    at += character.bytes;
  }
  return true;
}

int32_t checked_id(uint64_t id) {
  if (id > kMaxTokenId) fail("the token id {} is outside the limits of 0 to {}", static_cast<int64_t>(id), kMaxTokenId);
  return static_cast<int32_t>(id);
}

// SAX handler. The vocabulary and the merges go straight into flat arrays, since as a document they would take ten
// times the memory. Everything else becomes `settings`.
class FileReader {
 public:
  // Unless `is_byte_level`, pieces are plain text.
  FileReader(SortedJson& settings, BpeSpec& model, bool is_byte_level)
      : settings_(settings), model_(model), is_byte_level_(is_byte_level) {}

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_float(double value, const std::string&) { return add(value); }
  bool binary(SortedJson::binary_t&) { return false; }

  bool number_unsigned(uint64_t value) {
    if (table_ != Table::kVocabulary) return add(value);
    // Added tokens may stand in the vocabulary as plain text. No word can reach them, so they are left to that list.
    if (!is_byte_level_ || unspell(key_, bytes_)) {
      model_.pieces.push_back(is_byte_level_ ? bytes_ : key_);
      model_.ids.push_back(checked_id(value));
    }
    return true;
  }

  bool string(const std::string& value) {
    if (table_ == Table::kMergePair) {
      add_merge_half(value);
    } else if (table_ == Table::kMerges) {
      const size_t space = value.find(' ');
      if (space == value.npos) fail_table();
      add_merge_half(std::string_view(value).substr(0, space));
      add_merge_half(std::string_view(value).substr(space + 1));
    } else {
      add(value);
    }
    return true;
  }

  bool key(const std::string& name) {
    key_ = name;
    return true;
  }

  bool start_object(size_t) {
    if (!at_model_key("vocab")) return open(SortedJson::object());
    table_ = Table::kVocabulary;
    return true;
  }

  bool start_array(size_t) {
    if (table_ == Table::kMerges) {
      table_ = Table::kMergePair;
      pair_start_ = model_.merge_halves.size();
    } else if (at_model_key("merges")) {
      table_ = Table::kMerges;
    } else {
      open(SortedJson::array());
    }
    return true;
  }

  bool end_object() { return close(); }
  bool end_array() { return close(); }

  bool parse_error(size_t, const std::string&, const std::exception& error) {
    const std::string_view reason = error.what();
    fail("not valid JSON: {:.200}", reason.substr(reason.find(']') + 2));
  }

  // Reported only after the settings, which give a better reason when the file is of another kind.
  std::optional<size_t> first_foreign_merge() const { return first_foreign_merge_; }

 private:
  enum class Table : uint8_t { kNone, kVocabulary, kMerges, kMergePair };

  bool at_model_key(std::string_view name) const {
    return table_ == Table::kNone && open_.size() == 2 && in_model_ && key_ == name;
  }

  [[noreturn]] void fail_table() const {
    if (table_ == Table::kVocabulary) fail("the vocabulary's entry '{:.60}' is not a token id", key_);
    fail("merge {} is not a pair of pieces", model_.merge_halves.size() / 2);
  }

  void add_merge_half(std::string_view spelled) {
    if (!unspell(spelled, bytes_) && !first_foreign_merge_) first_foreign_merge_ = model_.merge_halves.size() / 2;
    model_.merge_halves.push_back(bytes_);
  }

  SortedJson& place() {
    if (table_ != Table::kNone) fail_table();
    if (open_.empty()) return settings_;
    return open_.back()->is_array() ? open_.back()->emplace_back() : (*open_.back())[key_];
  }

  bool add(SortedJson value) {
    place() = std::move(value);
    return true;
  }

  bool open(SortedJson container) {
    if (open_.size() == kMaxJsonDepth) fail("it nests deeper than the limit of {} levels", kMaxJsonDepth);
    if (open_.size() == 1) in_model_ = key_ == "model";
    open_.push_back(&(place() = std::move(container)));
    return true;
  }

  bool close() {
    if (table_ == Table::kMergePair && model_.merge_halves.size() != pair_start_ + 2) fail_table();
    if (table_ == Table::kNone) open_.pop_back();
    table_ = table_ == Table::kMergePair ? Table::kMerges : Table::kNone;
    return true;
  }

  SortedJson& settings_;
  BpeSpec& model_;
  bool is_byte_level_;
  std::vector<SortedJson*> open_;
  std::string key_;
  std::string bytes_;
  Table table_ = Table::kNone;
  bool in_model_ = false;
  size_t pair_start_ = 0;
  std::optional<size_t> first_foreign_merge_;
};

// Null when it is missing.
const SortedJson& member(const SortedJson& object, const std::string& name) {
  static const SortedJson kNull;
  const auto found = object.find(name);
  return found == object.end() ? kNull : *found;
}

bool flag(const SortedJson& object, const std::string& name, bool fallback = false) {
  const SortedJson& value = member(object, name);
  if (!value.is_null() && !value.is_boolean()) fail("'{}' must be true or false", name);
  return value.is_null() ? fallback : value.get<bool>();
}

const std::string& text_of(const SortedJson& object, const std::string& name) {
  const SortedJson& value = member(object, name);
  if (!value.is_string()) fail("a string '{}' is missing", name);
  return value.get_ref<const std::string&>();
}

int32_t id_of(const SortedJson& value) {
  if (!value.is_number_integer()) fail("a token id is missing or is not a whole number");
  return checked_id(value.get<uint64_t>());
}

// The steps of a stage, with every Sequence flattened. `list` is the key under which a Sequence holds them.
std::vector<const SortedJson*> steps_of(const SortedJson& stage, const std::string& list) {
  if (stage.is_null()) return {};
  if (text_of(stage, "type") != "Sequence") return {&stage};
  std::vector<const SortedJson*> steps;
  for (const SortedJson& inner : member(stage, list)) {
    for (const SortedJson* step : steps_of(inner, list)) steps.push_back(step);
  }
  return steps;
}

void read_model(const SortedJson& model, BpeSpec& spec) {
  if (!model.is_object()) fail("it has no 'model'");
  if (model.contains("type") && text_of(model, "type") != "BPE") {
    fail("the model type '{}' is not supported, only byte-level BPE and WordPiece", text_of(model, "type"));
  }
  for (const char* option : {"byte_fallback", "dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    const SortedJson& value = member(model, option);
    const bool off = value.is_null() || (value.is_boolean() && !value.get<bool>()) ||
                     (value.is_number() && value.get<double>() == 0) ||
                     (value.is_string() && text_of(model, option).empty());
    if (!off) fail("the BPE option '{}' is not supported", option);
  }
  size_t single_bytes = 0;
  for (size_t i = 0; i < spec.pieces.size(); ++i) single_bytes += spec.pieces[i].size() == 1;
  if (single_bytes < 256 && !member(model, "unk_token").is_null()) {
    fail("the BPE option 'unk_token' is not supported unless every byte has a piece");
  }
  spec.ignore_merges = flag(model, "ignore_merges");
}

Splitter read_split(const SortedJson& step) {
  const std::string& behavior = text_of(step, "behavior");
  if (behavior != "Isolated" && behavior != "Removed") fail("the Split behavior '{}' is not supported", behavior);
  Splitter::Keep keep = Splitter::Keep::kBoth;
  if (behavior == "Removed") keep = flag(step, "invert") ? Splitter::Keep::kMatches : Splitter::Keep::kGaps;
  const SortedJson& pattern = member(step, "pattern");
  if (!pattern.contains("String")) return {text_of(pattern, "Regex"), keep};
  std::string escaped;
  for (const char c : text_of(pattern, "String")) {
    if (std::ispunct(static_cast<unsigned char>(c))) escaped += '\\';
    escaped += c;
  }
  return {escaped, keep};
}

PreTokenizer read_pre_tokenizer(const SortedJson& stage) {
  PreTokenizer result;
  bool byte_level = false;
  for (const SortedJson* step : steps_of(stage, "pretokenizers")) {
    const std::string& type = text_of(*step, "type");
    if (byte_level) fail("the pre-tokenizer '{}' is not supported after ByteLevel", type);
    if (type == "Split") {
      result.splitters.push_back(read_split(*step));
    } else if (type == "Digits") {
      result.splitters.emplace_back(flag(*step, "individual_digits") ? R"(\p{N})" : R"(\p{N}+)", Splitter::Keep::kBoth);
    } else if (type == "ByteLevel") {
      byte_level = true;
      result.add_prefix_space = flag(*step, "add_prefix_space", true);
      if (flag(*step, "use_regex", true)) result.word_splitter.emplace(kByteLevelPattern, Splitter::Keep::kBoth);
    } else {
      fail("the pre-tokenizer '{}' is not supported", type);
    }
  }
  if (!byte_level) fail("it has no ByteLevel pre-tokenizer; only byte-level BPE is supported");
  return result;
}

// The oldest files name no type.
bool is_word_piece(const SortedJson& model) {
  return member(model, "type") == "WordPiece" || model.contains("max_input_chars_per_word");
}

WordPieceSpec read_word_piece(const SortedJson& settings) {
  constexpr uint64_t kLongestWord = 1000;  // Cutting a word takes the cube of its length at worst.
  const SortedJson &model = member(settings, "model"), &normalizer = member(settings, "normalizer");
  if (member(normalizer, "type") != "BertNormalizer" ||
      member(member(settings, "pre_tokenizer"), "type") != "BertPreTokenizer")
    fail("WordPiece is supported only with BertNormalizer and BertPreTokenizer");
  const SortedJson& longest = member(model, "max_input_chars_per_word");
  if (!longest.is_number_unsigned() || longest > kLongestWord)
    fail("'max_input_chars_per_word' must be a whole number of at most {}", kLongestWord);
  WordPieceSpec spec{.cleans = flag(normalizer, "clean_text", true),
                     .isolates_chinese = flag(normalizer, "handle_chinese_chars", true),
                     .lowercases = flag(normalizer, "lowercase", true)};
  if (!member(normalizer, "strip_accents").is_null()) spec.strips_accents = flag(normalizer, "strip_accents");
  spec.unknown = text_of(model, "unk_token");
  spec.continuation = text_of(model, "continuing_subword_prefix");
  spec.max_word_characters = longest.get<size_t>();
  return spec;
}

void read_post_processor(const SortedJson& post_processor, TokenizerSpec& spec) {
  for (const SortedJson* step : steps_of(post_processor, "processors")) {
    const std::string& type = text_of(*step, "type");
    if (type == "ByteLevel") continue;
    if (type == "BertProcessing" && spec.word_piece) {
      for (const auto& [name, ids] : {std::pair{"cls", &spec.prefix}, std::pair{"sep", &spec.suffix}}) {
        const SortedJson& token = member(*step, name);
        ids->push_back(id_of(token.is_array() && token.size() == 2 ? token[1] : token));
      }
      continue;
    }
    if (type != "TemplateProcessing") fail("the post-processor '{}' is not supported", type);
    bool after_text = false;
    for (const SortedJson& part : member(*step, "single")) {
      if (part.contains("Sequence")) {
        after_text = true;
        continue;
      }
      const SortedJson& token = member(member(*step, "special_tokens"), text_of(member(part, "SpecialToken"), "id"));
      for (const SortedJson& id : member(token, "ids")) (after_text ? spec.suffix : spec.prefix).push_back(id_of(id));
    }
  }
}

void read_byte_level_stages(const SortedJson& settings, TokenizerSpec& spec) {
  read_model(member(settings, "model"), spec.model);
  for (const SortedJson* step : steps_of(member(settings, "normalizer"), "normalizers")) {
    if (text_of(*step, "type") != "NFC") fail("the normalizer '{}' is not supported", text_of(*step, "type"));
    spec.nfc = true;
  }
  spec.pre_tokenizer = read_pre_tokenizer(member(settings, "pre_tokenizer"));
  for (const SortedJson* step : steps_of(member(settings, "decoder"), "decoders")) {
    if (text_of(*step, "type") != "ByteLevel") fail("the decoder '{}' is not supported", text_of(*step, "type"));
  }
}

AddedToken read_added_token(const SortedJson& entry) {
  const bool special = flag(entry, "special");
  return {.content = text_of(entry, "content"),
          .id = id_of(member(entry, "id")),
          .special = special,
          .normalized = flag(entry, "normalized", !special),
          .single_word = flag(entry, "single_word"),
          .lstrip = flag(entry, "lstrip"),
          .rstrip = flag(entry, "rstrip")};
}

}  // namespace

std::optional<int32_t> parse_token_id(std::string_view digits) {
  uint64_t id = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), id);
  if (error != std::errc() || end != digits.data() + digits.size() || id > kMaxTokenId) return std::nullopt;
  return static_cast<int32_t>(id);
}

TokenizerSpec parse_tokenizer_file(std::string_view text) {
  TokenizerSpec spec;
  SortedJson settings;
  FileReader reader(settings, spec.model, true);
  SortedJson::sax_parse(text, &reader);

  if (is_word_piece(member(settings, "model"))) {
    // The type may follow the vocabulary, so that has to be read again.
    spec.model = {};
    FileReader plain_reader(settings, spec.model, false);
    SortedJson::sax_parse(text, &plain_reader);
    spec.word_piece = read_word_piece(settings);
  } else {
    read_byte_level_stages(settings, spec);
  }
  read_post_processor(member(settings, "post_processor"), spec);
  if (const auto rank = reader.first_foreign_merge()) fail("merge {} is not spelled in the byte alphabet", *rank);
  for (const SortedJson& entry : member(settings, "added_tokens")) {
    AddedToken token = read_added_token(entry);
    if (!token.content.empty()) spec.added_tokens.push_back(std::move(token));
  }
  return spec;
}

}  // namespace sluice
