#include <array>

#include "fixtures.h"
#include "text/chat_template.h"

namespace sluice {
namespace {

std::string render(const std::string& source) { return ChatTemplate(source).render(Json::object()); }

void expect_errors(const std::vector<std::array<std::string, 2>>& sources_and_errors) {
  for (const auto& test : sources_and_errors) {
    EXPECT_TRUE(fails_with(test[1], [&] { render(test[0]); })) << test[0].substr(0, 200);
  }
}

// Runs `body` ten billion times, with ns.x starting as `first`.
std::string without_end(const std::string& first, const std::string& body) {
  return "{% set ns = namespace(x=" + first + ") %}{% set r = range(100000) %}{% for i in r %}{% for j in r %}" + body +
         "{% endfor %}{% endfor %}";
}

TEST(Jinja, RendersAsTransformersDoes) {
  const Json records = read_fixture("language.json");
  const Json& variables = records[0];
  ASSERT_GT(records.size(), 100);
  for (size_t i = 1; i < records.size(); ++i) {
    const auto source = records[i]["source"].get<std::string>();
    SCOPED_TRACE(source);
    expect_outcome(records[i], [&] { return ChatTemplate(source).render(variables); });
  }
}

TEST(Jinja, SkipsAByteOrderMark) { EXPECT_EQ(render("\xEF\xBB\xBF{% if true %}\r\na\r\n{% endif %}"), "a\n"); }

TEST(Jinja, TellsTheDate) { EXPECT_GE(std::stoi(render("{{ strftime_now('%Y') }}")), 2020); }

TEST(Jinja, NamesWhatIsWrongAndItsLine) {
  expect_errors({
      {"\n\n{% include 'x' %}", "line 3: the tag 'include' is not supported"},
      {"\r\n{{ 1|urlize }}", "line 2: the filter 'urlize' is not supported"},
      {"{% if true %}\n{{ 1 is prime }}{% endif %}", "line 2: the test 'prime' is not supported"},
      {"{# a\nb #}\n{{ 'a'.zfill(3) }}", "line 3: the method 'zfill' is not supported"},
      {"{{ 'a\nb' }}{{ [].append(1) }}", "line 2: 'append' is not allowed"},
      {"{% for x in [] recursive %}{% endfor %}", "line 1: 'recursive'"},
      {"{{ range(*[1]) }}", "unpacking arguments"},
      {"{{ '{:>3}'.format(1) }}", "format field '{:>3}'"},
      {"{{ cycler(1) }}", "'cycler' is undefined"},
      {"{% macro m() %}\n{{ who.name }}{% endmacro %}\n{{ m() }}", "line 2: 'who' is undefined"},
      {"{% macro m() %}\n{{ 1 }}{% endmacro %}\n{{ m() + 1 }}", "line 3: cannot add string and int"},
      {"{% for x in [] %}\n\nx", "expected 'endfor'"},
      {"a\xFF", "not valid UTF-8 at byte 1"},
      {"{% set ns = namespace() %}{% with %}{% macro m() %}{% endmacro %}{% set ns.m = m %}{% endwith %}{{ ns.m() }}",
       "after the block that defined it"},
  });
}

TEST(Jinja, LimitsNesting) {
  expect_errors({
      {repeated("x", (1 << 20) + 1), "limit of 1 MiB"},
      {"{{ " + repeated("(", 50000) + repeated(")", 50000) + " }}", "limit of 100 levels"},
      {"{{ " + repeated("not ", 50000) + "1 }}", "limit of 100 levels"},
      {"{{ " + repeated("-", 50000) + "1 }}", "limit of 100 levels"},
      {"{% set " + repeated("(", 50000) + repeated(")", 50000) + " %}", "limit of 100 levels"},
      {repeated("{% if 1 %}", 50000), "limit of 100 levels"},
      {"{{ 1" + repeated("+1", 50000) + " }}", "limit of 400 operations"},
      {"{{ x" + repeated(".a", 50000) + " }}", "limit of 400 operations"},
      {"{{ 'a'|map(" + repeated("'map',", 500) + "'trim') }}", "limit of 100 levels"},
      {"{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "limit of 1000 levels"},
      {without_end("[]", "{% set ns.x = [ns.x] %}"), "limit of 200 levels"},
      {without_end("2", "{% set ns.x = ns.x * ns.x %}"), "limit of 2**125"},
  });
}

TEST(Jinja, LimitsWork) {
  expect_errors({
      {without_end("0", ""), "steps"},
      {without_end("'a' * 1000000", "{% if 'b' in ns.x %}{% endif %}"), "steps"},
      {"{% set ns = namespace(a=1, b=1) %}{% for i in range(99) %}{% set ns.a, ns.b = [ns.a, ns.a], [ns.b, ns.b] %}"
       "{% endfor %}{{ ns.a == ns.b }}",
       "steps"},
  });
}

TEST(Jinja, LimitsMemory) {
  expect_errors({
      {"{{ 'abcdefgh' * 10**30 }}", "limit of 128 MiB"},
      {"{{ [1] * 10**30 }}", "limit of 128 MiB"},
      {without_end("'a'", "{% set ns.x = ns.x ~ ns.x %}"), "limit of 128 MiB"},
      {without_end("'a' * 1000", "{{ ns.x }}"), "limit of 128 MiB"},
      {without_end("0", "{% set ns.x = namespace(next=ns.x) %}"), "limit of 128 MiB"},
  });
}

TEST(Jinja, MemoryThatWasFreedDoesNotCount) {
  EXPECT_EQ(render("{% set big = 'a' * 100000 %}{% for i in range(3000) %}{% set x = big ~ i %}{% endfor %}ok"), "ok");
}

}  // namespace
}  // namespace sluice
