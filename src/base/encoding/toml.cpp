// The one file that reads toml11, which is slow to compile.

#include "base/encoding/toml.h"

#include <algorithm>
#include <sstream>
#include <toml.hpp>

#include "base/error.h"
#include "base/io/text_file.h"
#include "base/sizes.h"

namespace sluice {
namespace {

constexpr size_t kMaxTomlBytes = kMiB;
constexpr int kMaxTomlDepth = 32;

// The place after the string that opens at `at`. Three quotes open one of several lines, which may end in up to five.
size_t end_of_toml_string(const std::string& text, size_t at) {
  const char quote = text[at];
  const std::string closing(text.compare(at, 3, std::string(3, quote)) == 0 ? 3 : 1, quote);
  for (at += closing.size(); at < text.size() && text.compare(at, closing.size(), closing) != 0; ++at)
    at += quote == '"' && text[at] == '\\';
  return std::min(text.size(), closing.size() == 1 ? at + 1 : text.find_first_not_of(quote, at));
}

// The parser has no limit of its own on recursion. Brackets and the dots of keys nest, outside strings and comments.
void check_toml_depth(const std::string& text, const std::string& name) {
  int brackets = 0, dots = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '#') at = std::min(text.find('\n', at), text.size()) - 1;
    if (c == '"' || c == '\'') at = end_of_toml_string(text, at) - 1;
    brackets = std::max(0, brackets + (c == '[' || c == '{') - (c == ']' || c == '}'));
    dots = c == '\n' || c == ',' ? 0 : dots + (c == '.');
    if (brackets + dots > kMaxTomlDepth) fail("{} nests deeper than the limit of {} levels", name, kMaxTomlDepth);
  }
}

Json toml_as_json(const toml::value& value) {
  if (value.is_string()) return toml::get<std::string>(value);
  if (value.is_boolean()) return value.as_boolean();
  if (value.is_integer()) return value.as_integer();
  if (value.is_floating()) return value.as_floating();
  if (!value.is_array() && !value.is_table()) return toml::format(value);
  Json json = value.is_array() ? Json::array() : Json::object();
  if (value.is_array()) {
    for (const toml::value& item : value.as_array()) json.push_back(toml_as_json(item));
  } else {
    for (const auto& [key, member] : value.as_table()) json[key] = toml_as_json(member);
  }
  return json;
}

}  // namespace

Json read_toml_file(const std::filesystem::path& path) {
  const std::string text = read_text_file(path, {kMaxTomlBytes, "a config file"});
  check_toml_depth(text, path.string());
  std::istringstream stream(text + "\n");
  try {
    return toml_as_json(toml::parse(stream, path.string()));
  } catch (const std::exception& error) {
    fail("{} is not valid TOML: {}", path.string(), error.what());
  }
}

}  // namespace sluice
