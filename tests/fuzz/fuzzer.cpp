// libFuzzer's entry. FUZZ_TARGET names the target.

#include <algorithm>
#include <random>

#include "base/encoding/harmless.h"
#include "base/error.h"
#include "base/os/system.h"
#include "fuzz/archive.h"
#include "fuzz/targets.h"

namespace {

// Roughly: brackets and commas in strings count too.
size_t end_of_value(std::string_view text, size_t at) {
  for (int depth = 0; at < text.size(); ++at) {
    const char c = text[at];
    depth += (c == '[' || c == '{') - (c == ']' || c == '}');
    if (depth < 0 || (depth == 0 && (c == ',' || c == '\n'))) break;
  }
  return at;
}

}  // namespace

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

// Most inputs hold JSON or TOML, which a change of bytes nearly always breaks. So every other change gives one key
// another value, in a file that is chosen at random.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  constexpr std::string_view kValues[] = {"0",
                                          "-1",
                                          "1",
                                          "2",
                                          "3",
                                          "7",
                                          "33",
                                          "0.5",
                                          "65536",
                                          "2147483647",
                                          "2147483648",
                                          "9223372036854775807",
                                          "-9223372036854775808",
                                          "18446744073709551615",
                                          "1e308",
                                          "1e-320",
                                          "null",
                                          "true",
                                          "false",
                                          "[]",
                                          "[0]",
                                          "[[]]",
                                          "[null]",
                                          "[-1,2147483647]",
                                          "{}",
                                          R"({"":0})",
                                          R"("")",
                                          R"("0")",
                                          R"(["a"])",
                                          R"("\u0000é")"};
  std::mt19937 random(seed);
  std::string text(reinterpret_cast<const char*>(data), size);
  std::vector<size_t> files{0};
  for (size_t at = 0; (at = text.find(sluice::fuzz::Archive::kMark, at + 1)) != text.npos;) files.push_back(at);
  files.push_back(size);
  const size_t file = random() % (files.size() - 1);
  std::vector<size_t> values;
  for (size_t at = files[file] + 2; at < files[file + 1]; ++at) {
    if (text.compare(at - 2, 2, "\":") == 0 || text.compare(at - 2, 2, " =") == 0) values.push_back(at);
  }
  if (values.empty() || random() % 2 == 0) return LLVMFuzzerMutate(data, size, most);
  const size_t start = values[random() % values.size()];
  text.replace(start, end_of_value(text, start) - start, kValues[random() % std::size(kValues)]);
  if (text.size() > most) return LLVMFuzzerMutate(data, size, most);
  std::ranges::copy(text, data);
  return text.size();
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace sluice;
  static const auto target = std::ranges::find(fuzz::targets(), environment("FUZZ_TARGET"), &fuzz::Target::name);
  if (target == fuzz::targets().end()) fail("FUZZ_TARGET names no target");
  try {
    target->run({reinterpret_cast<const char*>(data), size});
  } catch (const Error& refusal) {
    // Refusing is right, but a seed that is refused leads the fuzzer nowhere.
    static const bool shows_refusals = !environment("FUZZ_SHOW_REFUSALS").empty();
    if (shows_refusals) fmt::print(stderr, "refused: {}\n", printable(refusal.what()));
  }
  return 0;
}
