#include "hub/file_choice.h"

#include <array>

#include "base/ascii.h"
#include "base/error.h"

namespace sluice {

std::optional<std::string> choose_file(const std::vector<std::string>& files, const HubName& name) {
  const std::string wanted = lowercase(name.file);
  std::array<std::vector<std::string>, 3> by_fit;
  for (const std::string& file : files) {
    const std::string text = lowercase(file);
    const auto has = [&](const std::string& part) { return text.find(part) != std::string::npos; };
    const auto is_ending_after = [&](const char* mark) {
      return has(mark + wanted + ".gguf") || has(mark + wanted + "-00001-of-");
    };
    if (text == wanted) by_fit[0].push_back(file);
    if (is_ending_after("-") || is_ending_after(".")) by_fit[1].push_back(file);
    if (has(wanted)) by_fit[2].push_back(file);
  }
  for (const std::vector<std::string>& fitting : by_fit) {
    if (fitting.size() == 1) return fitting[0];
    if (fitting.size() > 1) {
      fail("{} could mean any of {} GGUF files; name one:{}", name.text(), fitting.size(), list_choices(fitting, name));
    }
  }
  return std::nullopt;
}

std::string list_choices(const std::vector<std::string>& files, HubName name) {
  std::string lines;
  for (const std::string& file : files) {
    name.file = file;
    lines += "\n  " + name.text();
  }
  return lines;
}

}  // namespace sluice
