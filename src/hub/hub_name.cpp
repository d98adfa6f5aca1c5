#include "hub/hub_name.h"

#include <algorithm>
#include <array>

#include "base/encoding/ascii.h"
#include "hub/hub_link.h"

namespace sluice {
namespace {

constexpr std::array<ShortName, 7> kShortNames{{
    {"qwen4-35b", "mlx-community/Qwen4-35B-A3B-4bit"},
    {"qwen3.8-flash-next", "mlx-community/Qwen3.8-Flash-Next-4bit"},
    {"qwen3.6-35b", "mlx-community/Qwen3.6-35B-A3B-4bit"},
    {"qwen3.5-35b", "mlx-community/Qwen3.5-35B-A3B-4bit"},
    {"qwen3.5-122b", "mlx-community/Qwen3.5-122B-A10B-4bit"},
    {"qwen3.5-397b", "mlx-community/Qwen3.5-397B-A17B-4bit"},
    {"qwen3-next-80b", "mlx-community/Qwen3-Next-80B-A3B-Instruct-4bit"},
}};

bool is_word(const std::string& part) {
  return !part.empty() && part[0] != '.' && part.find("..") == std::string::npos &&
         std::ranges::all_of(part, [](unsigned char c) { return std::isalnum(c) || c == '-' || c == '_' || c == '.'; });
}

bool is_words(const std::string& path) {
  for (size_t start = 0;;) {
    const size_t slash = path.find('/', start);
    if (!is_word(path.substr(start, slash - start))) return false;
    if (slash == std::string::npos) return true;
    start = slash + 1;
  }
}

// Moves what follows `mark` from `text` to `suffix`. False if that is no valid name.
bool take_suffix(std::string& text, char mark, std::string& suffix) {
  const size_t at = text.find(mark);
  if (at == std::string::npos) return true;
  suffix = text.substr(at + 1);
  text.resize(at);
  return is_words(suffix);
}

}  // namespace

std::optional<HubName> HubName::parse(const std::string& text) {
  HubName name;
  std::string rest = name_of_link(text).value_or("");
  if (!take_suffix(rest, ':', name.file) || !take_suffix(rest, '@', name.revision)) return std::nullopt;
  for (const ShortName& known : kShortNames) {
    if (lowercase(rest) == known.name) rest = known.repository;
  }
  if (!take_suffix(rest, '/', name.repo) || !is_word(name.repo) || !is_word(rest)) return std::nullopt;
  name.owner = rest;
  if (name_of_link(name.repository()) != name.repository()) return std::nullopt;  // The hub's host is no owner.
  return name;
}

std::string HubName::text() const {
  return repository() + (revision == "main" ? "" : "@" + revision) + (file.empty() ? "" : ":" + file);
}

std::span<const ShortName> short_names() { return kShortNames; }

}  // namespace sluice
