#include "text/tokenizer_config.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <set>

#include "base/error.h"
#include "formats/layout/model_texts.h"
#include "formats/layout/retrieval_spec.h"
#include "text/tokenizer_file.h"

namespace sluice {
namespace {

// These classes take only the pieces and merges from tokenizer.json.
struct TokenizerClass {
  std::string_view name;
  std::string_view pattern;
  bool nfc;
};

constexpr std::string_view kQwen2Class = "Qwen2Tokenizer", kQwen35Class = "Qwen3_5Tokenizer";
constexpr std::array<TokenizerClass, 3> kTokenizerClasses{{
    {"GPT2Tokenizer", "", false},
    {kQwen2Class,
     R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
     true},
    {kQwen35Class,
     R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}|)"
     R"( ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
     true},
}};

// From transformers' tokenization_auto.py. Other model types have the class that their files name.
struct UsualClass {
  std::string_view model_type;
  std::string_view name;
  bool overrules_files;
};

constexpr auto kUsualClasses = std::to_array<UsualClass>({
    {"granitemoe", "TokenizersBackend", true},
    {"qwen3", kQwen2Class, false},
    {"qwen3_moe", kQwen2Class, false},
    {"qwen3_next", kQwen2Class, false},
    {"qwen3_5", kQwen35Class, true},
    {"qwen3_5_text", kQwen35Class, false},
    {"qwen3_5_moe", kQwen35Class, true},
    {"qwen3_5_moe_text", kQwen35Class, true},
    {"qwen4", kQwen35Class, false},
    {"qwen4_exp", kQwen35Class, true},
    {"qwen4_moe", kQwen35Class, false},
    {"qwen4_moe_text", kQwen35Class, false},
    {"qwen4_text", kQwen35Class, false},
});

Json read_object(const FileSet& files, const std::string& name) {
  Json object = files.contains(name) ? read_json_file(files, name) : Json::object();
  if (!object.is_object()) fail("{} does not hold a JSON object", files.describe(name));
  return object;
}

// Null when it is missing.
const Json& setting(const Json& object, const std::string& name) {
  static const Json kMissing;
  const auto found = object.find(name);
  return found == object.end() ? kMissing : *found;
}

std::string_view text_setting(const Json& object, const std::string& name) {
  const auto* text = setting(object, name).get_ptr<const std::string*>();
  return text ? std::string_view(*text) : std::string_view();
}

// Null for a class that takes everything from tokenizer.json.
const TokenizerClass* find_class(const Json& model, const Json& config, bool usual_overrules) {
  std::string_view name = text_setting(config, "tokenizer_class");
  if (name.empty()) name = text_setting(model, "tokenizer_class");
  if (name.ends_with("Fast")) name.remove_suffix(4);
  const auto* usual = std::ranges::find(kUsualClasses, text_setting(model, "model_type"), &UsualClass::model_type);
  if (usual != kUsualClasses.end() && (name.empty() || usual_overrules || usual->overrules_files)) name = usual->name;
  const auto* known = std::ranges::find(kTokenizerClasses, name, &TokenizerClass::name);
  return known == kTokenizerClasses.end() ? nullptr : known;
}

// Empty if the config states none.
std::optional<Splitter> stated_splitter(const FileSet& files, const Json& config) try {
  const std::string_view pattern = text_setting(config, "pretokenize_regex");
  return pattern.empty() ? std::nullopt : std::optional<Splitter>(std::in_place, pattern, Splitter::Keep::kBoth);
} catch (const Error& error) {
  fail("{}, 'pretokenize_regex': {}", files.describe("tokenizer_config.json"), error.what());
}

void apply_class(const FileSet& files, const Json& config, TokenizerSpec& spec) {
  const Json model = read_object(files, "config.json");
  const TokenizerClass* known = find_class(model, config, false);
  if (known == nullptr) return;
  spec.nfc = known->nfc;
  spec.model.ignore_merges = false;
  spec.pre_tokenizer = {.add_prefix_space = setting(config, "add_prefix_space") == true};
  // Qwen's configs name Qwen2's class beside a newer pattern. transformers corrects that only for earlier models.
  const bool is_qwen4 = text_setting(model, "model_type").starts_with("qwen4");
  if (std::optional<Splitter> stated = is_qwen4 ? stated_splitter(files, config) : std::nullopt) {
    spec.pre_tokenizer.splitters.push_back(std::move(*stated));
  } else if (known->pattern.empty()) {
    spec.pre_tokenizer.word_splitter.emplace(kByteLevelPattern, Splitter::Keep::kBoth);
  } else {
    spec.pre_tokenizer.splitters.emplace_back(known->pattern, Splitter::Keep::kBoth);
  }
}

// transformers' BERT classes make their normalizer anew from these settings.
void apply_bert_settings(const FileSet& files, const Json& config, WordPieceSpec& spec) {
  const std::string_view name = text_setting(config, "tokenizer_class");
  if (!config.empty() && (name.empty() || name.starts_with("BertTokenizer"))) {
    const Json& strips_accents = setting(config, "strip_accents");
    spec.lowercases = setting(config, "do_lower_case") != false;
    spec.isolates_chinese = setting(config, "tokenize_chinese_chars") != false;
    spec.strips_accents = strips_accents.is_boolean() ? std::optional(strips_accents == true) : std::nullopt;
  }
  // sentence-transformers can lower the case by itself, which leaves the accents.
  if (setting(setting(read_object(files, "config.json"), kRetrievalField), "lowercase") != true) return;
  spec.strips_accents = spec.strips_accents.value_or(spec.lowercases);
  spec.lowercases = true;
}

// Without its id. Its content is empty if `json` is no token.
AddedToken describe_token(const Json& json, bool is_special) {
  const std::string* text = token_text(json);
  const bool special = is_special || setting(json, "special") == true;
  const Json& normalized = setting(json, "normalized");
  return {.content = text ? *text : "",
          .special = special,
          .normalized = normalized.is_boolean() ? normalized == true : !special,
          .single_word = setting(json, "single_word") == true,
          .lstrip = setting(json, "lstrip") == true,
          .rstrip = setting(json, "rstrip") == true};
}

// Such as "eos_token" and the members of "additional_special_tokens".
std::vector<AddedToken> named_tokens(const Json& config) {
  std::vector<AddedToken> tokens;
  for (const auto& [name, value] : config.get_ref<const Json::object_t&>()) {
    if (name.ends_with("_token")) tokens.push_back(describe_token(value, true));
  }
  const Json& extra = setting(config, "extra_special_tokens");
  for (const Json& token : extra.empty() ? setting(config, "additional_special_tokens") : extra)
    tokens.push_back(describe_token(token, true));
  return tokens;
}

// In the order of their ids.
std::vector<AddedToken> listed_tokens(const FileSet& files, const Json& config, std::span<const AddedToken> named) {
  std::map<int64_t, AddedToken> by_id;
  if (const Json& decoder = setting(config, "added_tokens_decoder"); decoder.is_object()) {
    for (const auto& [key, token] : decoder.get_ref<const Json::object_t&>()) {
      int64_t id = 0;
      std::from_chars(key.data(), key.data() + key.size(), id);
      by_id[id] = describe_token(token, false);
    }
  } else {
    const Json added = read_object(files, "added_tokens.json");
    for (const auto& [text, id] : added.get_ref<const Json::object_t&>()) {
      const bool is_named = std::ranges::count(named, text, &AddedToken::content) > 0;
      if (id.is_number_integer()) by_id[id.get<int64_t>()] = describe_token(text, is_named);
    }
  }
  std::vector<AddedToken> tokens;
  tokens.reserve(by_id.size());
  for (auto& [id, token] : by_id) tokens.push_back(std::move(token));
  return tokens;
}

// As the tokenizers library adds them: with the id of an equal piece, or else with the next free one.
void add_tokens(std::vector<AddedToken> tokens, bool replaces_known, TokenizerSpec& spec) {
  int32_t next_id = 0;
  std::map<std::string, size_t> places;
  for (size_t place = 0; const AddedToken& token : spec.added_tokens) {
    places.emplace(token.content, place++);
    next_id = std::max(next_id, token.id + 1);
  }
  std::map<std::string, int32_t, std::less<>> piece_ids;
  for (const AddedToken& token : tokens) {
    if (!places.contains(token.content)) piece_ids.emplace(token.content, -1);
  }
  for (size_t i = 0; i < spec.model.ids.size(); ++i) {
    next_id = std::max(next_id, spec.model.ids[i] + 1);
    const std::string_view piece = spec.model.pieces[i];
    // The vocabulary spells other bytes differently, so no added token equals such a piece.
    const auto is_printable = [](char byte) { return byte > ' ' && byte <= '~'; };
    const auto wanted = piece_ids.find(piece);
    if (wanted != piece_ids.end() && std::ranges::all_of(piece, is_printable)) wanted->second = spec.model.ids[i];
  }
  for (AddedToken& token : tokens) {
    if (token.content.empty()) continue;
    if (const auto [place, is_new] = places.emplace(token.content, spec.added_tokens.size()); is_new) {
      const int32_t piece_id = piece_ids.at(token.content);
      token.id = piece_id >= 0 ? piece_id : next_id++;
      spec.added_tokens.push_back(std::move(token));
    } else if (replaces_known) {
      token.id = spec.added_tokens[place->second].id;
      spec.added_tokens[place->second] = std::move(token);
    }
  }
}

// All that may be a template, for searching.
std::string template_texts(const FileSet& files, const Json& config) {
  std::string templates = setting(config, "chat_template").dump();
  if (files.contains("chat_template.jinja")) templates += files.read_text("chat_template.jinja");
  return templates + setting(read_object(files, "chat_template.json"), "chat_template").dump();
}

// Some converters store control tokens as ordinary pieces. No merge leads to those, so the template could never give
// the model the tags that it was trained on.
std::vector<AddedToken> unmarked_control_tokens(const FileSet& files, const Json& config, const BpeSpec& model) {
  const std::string templates = template_texts(files, config);
  std::set<std::string> tags;
  for (size_t i = 0; i < model.pieces.size(); ++i) {
    const std::string_view piece = model.pieces[i];
    if (piece.size() > 2 && piece.starts_with('<') && piece.ends_with('>') && templates.find(piece) != templates.npos)
      tags.emplace(piece);
  }
  for (size_t i = 0; i + 1 < model.merge_halves.size(); i += 2) {
    if (model.merge_halves[i].starts_with('<'))
      tags.erase(std::string(model.merge_halves[i]).append(model.merge_halves[i + 1]));
  }
  std::vector<AddedToken> tokens;
  tokens.reserve(tags.size());
  for (const std::string& tag : tags) tokens.push_back({.content = tag, .special = tag.starts_with("<|")});
  return tokens;
}

// Beside a tiktoken file the ids are taken as they stand, gaps included.
std::vector<AddedToken> tokens_with_stated_ids(const FileSet& files, const Json& config, const BpeSpec& model) {
  const Json& decoder = setting(config, "added_tokens_decoder");
  const std::string origin = files.describe("tokenizer_config.json");
  if (!decoder.is_object() || decoder.empty())
    fail("{} has no control tokens, and no 'added_tokens_decoder' in {} lists them", files.describe(kTiktokenFile),
         origin);
  const int32_t last_piece = std::ranges::max(model.ids);
  std::vector<AddedToken> tokens;
  for (const auto& [key, json] : decoder.get_ref<const Json::object_t&>()) {
    AddedToken& token = tokens.emplace_back(describe_token(json, false));
    token.id = parse_token_id(key).value_or(-1);
    if (token.id < 0 || token.content.empty())
      fail("{}: the entry '{:.40}' of 'added_tokens_decoder' is not an id with a token", origin, key);
    if (token.id > last_piece) continue;
    const size_t entry = std::ranges::find(model.ids, token.id) - model.ids.begin();
    if (entry < model.ids.size() && model.pieces[entry] != token.content)
      fail("{}: {:.40} has the id {}, which is that of another piece", origin, token.content, token.id);
  }
  return tokens;
}

// A tag without an id would reach the model as text, and spoil its answers without any error.
void check_tags_have_ids(const FileSet& files, const Json& config, std::span<const AddedToken> tokens) {
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyz_";
  const std::string text = template_texts(files, config);
  for (size_t at = text.find("<|"); at != text.npos; at = text.find("<|", at + 1)) {
    const size_t end = text.find_first_not_of(kLetters, at + 2);
    if (end == text.npos || text.compare(end, 2, "|>") != 0) continue;
    const std::string tag = text.substr(at, end + 2 - at);
    if (std::ranges::find(tokens, tag, &AddedToken::content) == tokens.end())
      fail("the chat template writes {:.40}, but {} gives it no id", tag, files.describe("tokenizer_config.json"));
  }
}

}  // namespace

Json read_tokenizer_config(const FileSet& files) {
  Json config = read_object(files, "tokenizer_config.json");
  if (!config.contains("added_tokens_decoder")) config.update(read_object(files, "special_tokens_map.json"));
  return config;
}

const std::string* token_text(const Json& token) {
  return (token.is_object() ? setting(token, "content") : token).get_ptr<const std::string*>();
}

void apply_tokenizer_config(const FileSet& files, TokenizerSpec& spec) {
  const Json config = read_tokenizer_config(files);
  spec.word_piece ? apply_bert_settings(files, config, *spec.word_piece) : apply_class(files, config, spec);
  std::vector<AddedToken> named = named_tokens(config);
  add_tokens(listed_tokens(files, config, named), config.contains("added_tokens_decoder"), spec);
  add_tokens(std::move(named), false, spec);
  add_tokens(unmarked_control_tokens(files, config, spec.model), false, spec);
}

void complete_tiktoken_spec(const FileSet& files, TokenizerSpec& spec) {
  const Json config = read_tokenizer_config(files);
  // The class that the files name is the repository's own, so the model's type says more.
  const TokenizerClass* known = find_class(read_object(files, "config.json"), config, true);
  if (std::optional<Splitter> stated = stated_splitter(files, config)) {
    spec.pre_tokenizer.splitters.push_back(std::move(*stated));
  } else if (known != nullptr) {
    spec.pre_tokenizer.splitters.emplace_back(known->pattern.empty() ? kByteLevelPattern : known->pattern,
                                              Splitter::Keep::kBoth);
  } else {
    fail("{} has no split pattern, and the model's type implies none; state it as 'pretokenize_regex' in {}",
         files.describe(kTiktokenFile), files.describe("tokenizer_config.json"));
  }
  spec.nfc = known != nullptr && known->nfc;
  spec.added_tokens = tokens_with_stated_ids(files, config, spec.model);
  check_tags_have_ids(files, config, spec.added_tokens);
}

}  // namespace sluice
