#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>

struct pcre2_real_code_8;

namespace sluice {

// Cuts text at the matches of a regular expression that was written for Oniguruma.
class Splitter {
 public:
  enum class Keep : uint8_t { kBoth, kMatches, kGaps };

  // Refuses syntax to which PCRE2 gives another meaning.
  Splitter(std::string_view pattern, Keep keep);

  // `text` must be valid UTF-8. No part is empty.
  void split(std::string_view text, const std::function<void(std::string_view)>& on_part) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
  Keep keep_;
};

}  // namespace sluice
