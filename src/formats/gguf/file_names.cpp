#include "formats/gguf/file_names.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>

namespace sluice::gguf {
namespace {

constexpr std::string_view kExtension = ".gguf";
constexpr std::string_view kPartPattern = "-#####-of-#####";
constexpr size_t kDigits = 5;

std::string lower_case(std::string_view text) {
  std::string lowered(text);
  for (char& c : lowered) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return lowered;
}

bool fits_pattern(char wanted, char found) { return wanted == '#' ? found >= '0' && found <= '9' : found == wanted; }

}  // namespace

bool has_extension(std::string_view name) { return lower_case(name).ends_with(kExtension); }

std::vector<std::string> part_names(const std::string& name) {
  if (!has_extension(name) || name.size() < kPartPattern.size() + kExtension.size()) return {name};
  const size_t start = name.size() - kExtension.size() - kPartPattern.size();
  const std::string numbers = lower_case(name.substr(start, kPartPattern.size()));
  if (!std::ranges::equal(kPartPattern, numbers, fits_pattern)) return {name};
  const int own = std::stoi(numbers.substr(1, kDigits));
  const int count = std::stoi(numbers.substr(numbers.size() - kDigits));
  if (own < 1 || own > count) return {name};
  std::vector<std::string> names(count, name);
  for (int part = 0; part < count; ++part) names[part].replace(start + 1, kDigits, fmt::format("{:05}", part + 1));
  return names;
}

std::vector<std::string> list_models(const std::vector<std::string>& names) {
  std::vector<std::string> models;
  for (const std::string& name : names) {
    const std::string base = lower_case(name.substr(name.rfind('/') + 1));
    // Macs leave a "._" twin beside every file that they copy to another file system.
    if (!has_extension(base) || base.starts_with('.') || base.find("mmproj") != base.npos) continue;
    std::string first = part_names(name).front();
    if (std::ranges::find(models, first) == models.end()) models.push_back(std::move(first));
  }
  return models;
}

}  // namespace sluice::gguf
