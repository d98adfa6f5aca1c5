#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace sluice {

// Turns the bytes of generated tokens into text to show. The whole output does not depend on how the bytes are cut.
class TextStream {
 public:
  // Empty stop strings are ignored.
  explicit TextStream(std::vector<std::string> stop_strings);

  // What can be shown now: whole characters, with U+FFFD for invalid bytes. Holds back what may begin a stop string,
  // and gives nothing from the stop string on.
  std::string push(std::string_view bytes);
  // Ends the stream and returns what was held back.
  std::string finish();

  bool stopped() const { return matched_.has_value(); }
  // The stop string that was completed first, and the longest if several were at once. Empty until stopped.
  std::string_view stop_string() const;

 private:
  // Knuth-Morris-Pratt, so that long stop strings cost no more per byte than short ones.
  struct StopMatcher {
    explicit StopMatcher(std::string stop_string);
    size_t advance(size_t length, char byte) const;

    std::string text;
    std::vector<size_t> fallback;
    size_t matched_bytes = 0;
  };

  void accept(std::string_view character);
  std::string release(size_t keep_bytes);

  std::vector<StopMatcher> stops_;
  std::string incomplete_;  // The first bytes of a character.
  std::string held_;
  std::optional<size_t> matched_;
};

}  // namespace sluice
