#pragma once

#include <string>
#include <string_view>

namespace sluice {

// What a name without a tag means to Ollama. Its clients may add it to any name.
constexpr std::string_view kUsualTag = ":latest";

inline std::string with_usual_tag(std::string name) { return name.append(kUsualTag); }

inline std::string without_usual_tag(std::string name) {
  if (name.ends_with(kUsualTag)) name.resize(name.size() - kUsualTag.size());
  return name;
}

}  // namespace sluice
