#include "text/grammar/string_formats.h"

#include <functional>
#include <map>

#include "base/error.h"

namespace sluice::grammar {
namespace {

// Years 1000 to 9999, with the 29th of February in leap years only.
const char* const kDate = R"(([1-9]\d{3}-((0[13578]|1[02])-(0[1-9]|[12]\d|3[01])|(0[469]|11)-(0[1-9]|[12]\d|30)|)"
                          R"(02-(0[1-9]|1\d|2[0-8]))|)"
                          R"(([1-9]\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)-02-29))";
const char* const kTime = R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";

std::string duration() {
  return fmt::format("P({0}W|({0}Y({0}M({0}D)?)?|{0}M({0}D)?|{0}D)({1})?|{1})", R"(\d{1,5})",
                     fmt::format("T({0}H({0}M({0}S)?)?|{0}M({0}S)?|{0}S)", R"(\d{1,5})"));
}

std::string ipv6() {
  const std::string group = "[0-9a-fA-F]{1,4}";
  const auto up_to = [&](int count) {
    return count == 0 ? std::string() : fmt::format("({0}(:{0}){{0,{1}}})?", group, count - 1);
  };
  std::string pattern = fmt::format("{0}(:{0}){{7}}|::{1}", group, up_to(7));
  for (int before = 1; before <= 7; ++before)
    pattern += fmt::format("|({}:){{{}}}:{}", group, before, up_to(7 - before));
  return pattern;
}

std::string uuid(std::string_view version, std::string_view variant) {
  return fmt::format("{0}{{8}}-{0}{{4}}-{1}{0}{{3}}-{2}{0}{{3}}-{0}{{12}}", "[0-9a-fA-F]", version, variant);
}

std::map<std::string, std::string, std::less<>> all_formats() {
  const std::string host = "([a-zA-Z0-9]+(-[a-zA-Z0-9]+)*\\.)*[a-zA-Z][a-zA-Z0-9]*(-[a-zA-Z0-9]+)*";
  const std::string domain = "([a-zA-Z0-9]+(-[a-zA-Z0-9]+)*\\.)+[a-zA-Z]{2,24}";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string ipv4 = fmt::format("{0}(\\.{0}){{3}}", octet);
  const std::string uri = fmt::format(R"([a-z][a-z0-9+.-]*://({0}|{1})(:[1-9]\d{{0,3}})?(/{2}*)?(\?{2}*)?(#{2}*)?)",
                                      host, ipv4, R"(([\w.~!$&'()*+,;=:@/?-]|%[0-9a-fA-F]{2}))");
  return {{"date", kDate},
          {"time", kTime},
          {"date-time", fmt::format("{}T{}", kDate, kTime)},
          {"duration", duration()},
          {"uuid", uuid("[0-9a-fA-F]", "[0-9a-fA-F]")},
          {"uuid4", uuid("4", "[89abAB]")},
          {"email", R"([\w%+-]+(\.[\w%+-]+)*@)" + domain},
          {"hostname", "(?=.{1,63}$)" + host},
          {"ipv4", ipv4},
          {"ipv6", "(" + ipv6() + ")"},
          {"uri", uri},
          {"url", uri}};
}

}  // namespace

std::string pattern_of_format(std::string_view format) {
  static const auto kFormats = all_formats();
  if (const auto entry = kFormats.find(format); entry != kFormats.end()) return "^" + entry->second + "$";
  for (const std::string_view hint : {"binary", "password", "path"}) {
    if (format == hint) return "";
  }
  fail("it is not a known format");
}

}  // namespace sluice::grammar
