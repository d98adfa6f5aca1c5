// The global functions. namespace() is the evaluator's, which owns what it makes.

#include <array>
#include <ctime>

#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/printing.h"

namespace sluice::jinja {
namespace {

// The limit of Jinja's sandbox.
constexpr size_t kMaxRangeLength = 100'000;

Value range(const Value&, const Arguments& arguments) {
  arguments.expect({"start", "stop", "step"}, 1);
  const bool only_stop = arguments.positional.size() == 1;
  const Integer start = only_stop ? 0 : arguments.get(0, "").whole();
  const Integer stop = arguments.get(only_stop ? 0 : 1, "").whole();
  const Integer step = arguments.get(2, "", Value::integer(1)).whole();
  if (step == 0) fail("a range's step cannot be zero");
  Items numbers;
  for (Integer number = start; step > 0 ? number < stop : number > stop; number += step) {
    if (numbers.size() == kMaxRangeLength) fail("a range is longer than the limit of {}", kMaxRangeLength);
    numbers.push_back(Value::integer(number));
  }
  return Value::collection(Value::kRange, std::move(numbers));
}

Value dict(const Value&, const Arguments& arguments) {
  return Value::collection(Value::kDict, members_from(arguments));
}

Value raise_exception(const Value&, const Arguments& arguments) {
  arguments.expect({"message"}, 1);
  throw Refusal(std::string(to_string(arguments.get(0, "message")).view()));
}

Value strftime_now(const Value&, const Arguments& arguments) {
  arguments.expect({"format"}, 1);
  // With the space, a result of zero bytes can only mean that the buffer was too small.
  const std::string format = fmt::format(" {}", arguments.get(0, "format").view());
  spend_scanning(format.size() + 256);
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 1024> buffer{};
  const size_t bytes = std::strftime(buffer.data(), buffer.size(), format.c_str(), &local);
  if (bytes == 0) fail("a date is longer than the limit of {} bytes", buffer.size() - 2);
  return Value::string(std::string_view(buffer.data() + 1, bytes - 1));
}

constexpr NamedBuiltin kFunctions[] = {
    {"dict", dict}, {"raise_exception", raise_exception}, {"range", range}, {"strftime_now", strftime_now}};

}  // namespace

Builtin find_function(std::string_view name) { return find_builtin(kFunctions, name); }

Items members_from(const Arguments& arguments) {
  if (arguments.positional.size() > 1) fail("expected at most one dict or list of pairs");
  Items members;
  for (const Value& source : arguments.positional) {
    const Value pairs = source.is(Value::kDict) ? make_list(pairs_of(source)) : iterate(source);
    for (const Value& pair : pairs.items()) {
      if (!pair.is_indexable() || pair.items().size() != 2) pair.fail_expected("a key with a value");
      members.set(pair.items()[0], pair.items()[1]);
    }
  }
  for (size_t i = 0; i < arguments.named.size(); ++i) members.set(arguments.named[i], arguments.named.values()[i]);
  return members;
}

}  // namespace sluice::jinja
