#include "chat/answer_parser.h"

#include <gtest/gtest.h>

#include <random>

#include "base/error.h"
#include "parsed_answers.h"

namespace sluice::parsing {
namespace {

Settings thinking(Settings settings = {}) {
  settings.starts_in_reasoning = true;
  return settings;
}

std::string parameter(std::string_view name, std::string_view value) {
  return fmt::format("<parameter={}>\n{}\n</parameter>\n", name, value);
}

std::string call(std::string_view name, std::string_view parameters = "") {
  return fmt::format("<tool_call>\n<function={}>\n{}</function>\n</tool_call>", name, parameters);
}

// The JSON that a bare value becomes under a schema.
std::string typed(std::string_view schema, std::string_view value) {
  Tool probe = tool("f", fmt::format(R"({{"v": {}}})", schema));
  probe.parameters["$defs"] = Json::parse(R"({"n": {"type": "integer"}, "loop": {"$ref": "#/$defs/loop"}})");
  const Answer answer = parse({.tools = {probe}}, call("f", parameter("v", value)));
  return Json::parse(answer.calls.at(0).substr(2)).at("v").dump();
}

TEST(Reasoning, ThatThePromptOpenedEndsAtItsTag) {
  EXPECT_EQ(parse(thinking(), "hmm</think>\n\nHi"), (Answer{"hmm", "Hi"}));
  EXPECT_EQ(parse(thinking(), "\na\n\nb\n</think>\n\nHi\n\nyou\n"), (Answer{"a\n\nb", "Hi\n\nyou"}));
  EXPECT_EQ(parse(thinking(), "<think>\nagain</think>Hi"), (Answer{"again", "Hi"}));
  EXPECT_EQ(parse(thinking(), "</think>\n\nHi"), (Answer{"", "Hi"}));
}

TEST(Reasoning, MayBeOpenedByTheModelAsItsFirstWordOnly) {
  EXPECT_EQ(parse({}, "\n<think>\nhmm\n</think>\n\nHi"), (Answer{"hmm", "Hi"}));
  EXPECT_EQ(parse({}, "\n</think>\n\nHi"), (Answer{"", "Hi"}));
  EXPECT_EQ(parse(thinking(), "a</think>\n\n</think>\n\nHi"), (Answer{"a", "Hi"}));
  EXPECT_EQ(parse({}, "Use <think>a</think>."), (Answer{"", "Use <think>a</think>."}));
  EXPECT_EQ(parse(thinking(), "a</think>It ends at </think>."), (Answer{"a", "It ends at </think>."}));
}

TEST(Reasoning, ThatIsCutOffIsAllThought) {
  EXPECT_EQ(parse(thinking(), "Wait, but", true), (Answer{"Wait, but"}));
  EXPECT_EQ(parse(thinking(), "Wait</thi", true), (Answer{"Wait</thi"}));
}

TEST(Reasoning, IsOverAsSoonAsItsTagIsPushed) {
  AnswerParser parser = thinking(with_tools()).parser();
  EXPECT_TRUE(parser.in_reasoning());
  parser.push("hmm</think");
  EXPECT_TRUE(parser.in_reasoning());
  parser.push(">");
  EXPECT_FALSE(parser.in_reasoning());
}

TEST(Text, ThatContinuesTheClientsKeepsItsFirstSpace) {
  EXPECT_EQ(parse({.continues_text = true}, " is <think>"), (Answer{"", " is <think>"}));
  EXPECT_EQ(parse(thinking({.continues_text = true}), " so</think>\n\nHi"), (Answer{" so", "Hi"}));
}

TEST(Calls, InsideTheReasoningAreCalls) {
  const std::string start = "I should look.\n" + call("ls", parameter("path", "."));
  const Answer expected{"I should look.", "", {R"(ls {"path":"."})"}};
  EXPECT_EQ(parse(thinking(with_tools()), start), expected);
  EXPECT_EQ(parse(thinking(with_tools()), start + "\n</think>\n\n"), expected);
  EXPECT_EQ(parse(thinking(with_tools()), start + "\n</think>\n\nDone.").text, "Done.");
  EXPECT_EQ(parse(thinking(with_tools(&qwen_json_calls())),
                  "I should look.\n<tool_call>\n{\"name\": \"ls\", \"arguments\": {\"path\": \".\"}}\n</tool_call>"),
            expected);
}

TEST(Calls, ThatAreOnlyMentionedStayText) {
  for (const CallFormat* syntax : {&qwen_xml_calls(), &qwen_json_calls()}) {
    for (const std::string text :
         {"the format uses <tool_call> tags", "<tool_call></tool_call>", "write <function=ls> first",
          "<tool_call>\n<function=NAME> and so on", "a <tool_call>\n{\"a\": 1}", "a < b <tool_c",
          "{\"name\": \"Ada\", \"arguments\": 3}", "{\"name\": \"ls\", \"size\": 3}",
          "```\n<function=ls>\n</function>\n```"}) {
      EXPECT_EQ(parse(with_tools(syntax), text), (Answer{"", text}));
      EXPECT_EQ(parse(thinking(with_tools(syntax)), text + "</think>Hi").text, "Hi");
    }
  }
  EXPECT_EQ(parse(thinking(with_tools()), call("example") + "</think>Hi"), (Answer{call("example"), "Hi"}));
}

TEST(Calls, InAFenceOfTheReasoningAreExamplesToo) {
  const std::string example = "Like\n```\n<function=ls>\n</function>\n```";
  EXPECT_EQ(parse(thinking(with_tools()), example + "</think>Hi"), (Answer{example, "Hi"}));
  // A fence that the reasoning left open does not reach into the answer.
  EXPECT_EQ(parse(thinking(with_tools()), "```\nx</think><function=ls>\n</function>").calls, Calls{"ls {}"});
}

TEST(Calls, AreNeverReadWithoutTools) { EXPECT_EQ(parse({}, call("ls")), (Answer{"", call("ls")})); }

// The client can then tell the model of its mistake, where text would end the agent's run.
TEST(Calls, ThatAreWellFormedMayNameAnUnknownTool) {
  EXPECT_EQ(parse(with_tools(), call("dir")).calls, Calls{"dir {}"});
}

TEST(Calls, MayBeSlightlyIrregular) {
  const std::string both = parameter("depth", "2") + parameter("path", "a");
  for (const std::string& output : {
           call("ls", both),
           "<function=ls>\n" + both + "</function>",
           "<function=ls>\n" + both + "</function>\n</tool_call>",
           "<tool_call>\n<function=ls>\n" + both + "</tool_call>",
           "<tool_call>\n<function=ls>\n" + both,
           "<tool_call>\n<function=\"ls\">\n" + both + "</function>\n</function>\n</tool_call>",
           call("ls", both + parameter("path", "b")),
           call("ls", "<parameter=depth>\n2\n<parameter=path>\na\n"),
           std::string(
               "<tool_call><function=ls><parameter=depth>2</parameter><parameter=path>a</parameter></function>"),
           std::string(R"(<tool_call>{"name": "ls", "arguments": {"depth": 2, "path": "a"}}</tool_call>)"),
       }) {
    EXPECT_EQ(parse(with_tools(), output), (Answer{"", "", {R"(ls {"depth":2,"path":"a"})"}}));
  }
}

TEST(Calls, InJsonMayBeSlightlyIrregular) {
  for (const char* object : {
           R"({"name": "ls", "arguments": {"depth": 2, "path": "a"}})",
           R"({"arguments": {"depth": 2, "path": "a"}, "name": "ls"})",
           R"({"name": "ls", "arguments": "{\"depth\": 2, \"path\": \"a\"}"})",
           R"({"name": "ls", "parameters": {"depth": "2", "path": "\u0061",}})",
           R"({"name": "ls", "depth": 2, "path": "a"})",
           R"({"name": "ls", "arguments": {"depth": 2, "path": "a"}}})",
           R"({"name": "ls", "arguments": {"depth": 2, "path": "a"})",
       }) {
    EXPECT_EQ(parse(with_tools(&qwen_json_calls()), fmt::format("<tool_call>\n{}\n</tool_call>", object)),
              (Answer{"", "", {R"(ls {"depth":2,"path":"a"})"}}));
  }
  EXPECT_EQ(parse(with_tools(&qwen_json_calls()), R"({"name": "ls", "arguments": {}})").calls, Calls{"ls {}"});
}

TEST(Calls, InARowAreAllReturnedWithTheTextAround) {
  const std::string output = "First.\n\n" + call("ls") + "\n" + call("ls", parameter("depth", "1")) + "\nThen.";
  EXPECT_EQ(parse(with_tools(), output), (Answer{"", "First.\n\nThen.", {"ls {}", R"(ls {"depth":1})"}}));
  EXPECT_EQ(parse(with_tools(), "<tool_call>\n<function=ls>\n</function>\n<function=write>\n</function>\n</tool_call>"),
            (Answer{"", "", {"ls {}", "write {}"}}));
  Settings single = with_tools();
  single.single_call = true;
  EXPECT_EQ(parse(single, output), (Answer{"", "First.", {"ls {}"}}));
}

TEST(Calls, StreamTheirNameAndStringsAtOnce) {
  for (const char* start : {"<tool_call>\n<function=write>\n<parameter=text>\nline 1\nline",
                            R"(<tool_call>{"name": "write", "arguments": {"text": "line 1\nline)"}) {
    AnswerParser parser = with_tools().parser();
    Client client;
    client.take(parser.push(start));
    EXPECT_EQ(client.answer.calls, Calls{R"(write {"text":"line 1\nline)"});
  }
}

TEST(Calls, ThatAreCutOffAnywhereNeverLookFinished) {
  const std::string json = R"(<tool_call>{"name": "ls", "arguments": {"path": "half a file", "depth": 30}})";
  const std::string xml = call("ls", parameter("path", "half a file") + parameter("depth", "30"));
  for (const std::string& output : {json, xml.substr(0, xml.rfind("\n</tool_call>"))}) {
    for (size_t end = output.find("ls") + 3; end < output.size(); ++end) {
      const Answer answer = parse_pieces(with_tools(), in_pieces(std::string_view(output).substr(0, end), 1), true);
      ASSERT_TRUE(answer.has_open_call) << output.substr(0, end);
      EXPECT_FALSE(Json::accept(answer.calls[0].substr(3))) << answer;
      EXPECT_GT(answer.calls[0].size(), 3);
    }
    EXPECT_EQ(parse(with_tools(), output + "\n</tool_c", true),
              (Answer{"", "", {R"(ls {"path":"half a file","depth":30})"}}));
  }
}

TEST(Arguments, AreTypedByTheirSchema) {
  const std::vector<std::array<const char*, 3>> cases = {
      {R"({"type": "string"})", "00742", R"("00742")"},
      {R"({"type": "string"})", "true", R"("true")"},
      {R"({"type": "string"})", "[1, 2]", R"("[1, 2]")"},
      {R"({"type": "integer"})", "30", "30"},
      {R"({"type": "integer"})", "9007199254740993", "9007199254740993"},
      {R"({"type": "number"})", " -2.5e3 ", "-2500.0"},
      {R"({"type": "boolean"})", "True", "true"},
      {R"({"type": "array"})", "[1,2]", "[1,2]"},
      {R"({"type": "array"})", "['a', None,]", R"(["a",null])"},
      {R"({"type": "object"})", "{\"a\": \"x\ny\"}", R"({"a":"x\ny"})"},
      {R"({"type": ["integer", "null"]})", "None", "null"},
      {R"({"type": ["string", "null"]})", "null", "null"},
      {R"({"type": ["string", "null"]})", "none", R"("none")"},
      {R"({"type": ["string", "integer"]})", "00742", R"("00742")"},
      {R"({"anyOf": [{"type": "null"}, {"$ref": "#/$defs/n"}]})", "7", "7"},
      {R"({"allOf": [{"$ref": "#/$defs/n"}]})", "7", "7"},
      {R"({"enum": ["1", 2]})", "1", R"("1")"},
      {R"({"enum": ["1", 2]})", "2", "2"},
  };
  for (const auto& [schema, value, json] : cases) EXPECT_EQ(typed(schema, value), json) << schema;
}

TEST(Arguments, ThatDoNotFitTheirSchemaStayText) {
  for (const char* value : {"many", "2.5", "1e999", "", "[1", "1 2"}) {
    EXPECT_EQ(typed(R"({"type": "integer"})", value), Json(value).dump());
  }
  for (const char* schema :
       {"{}", "true", "7", R"({"type": 7})", R"({"$ref": "#/$defs/loop"})", R"({"$ref": "#/~"})"}) {
    EXPECT_EQ(typed(schema, "30"), R"("30")") << schema;
  }
  const std::string deep = std::string(100'000, '[') + std::string(100'000, ']');
  const Settings settings{.tools = {tool("f", R"({"v": {"type": "array"}})")}};
  EXPECT_TRUE(
      parse_pieces(settings, {call("f", parameter("v", deep))}, false).calls.at(0).starts_with(R"(f {"v":"[[)"));
}

TEST(Arguments, LoseOneNewlineAtEachEndAndNothingElse) {
  for (const char* value : {"    x = 1\n", "\n\n", "", " ", "a < b && c\\n \"d\" &amp;\t\r\n\x01", "</think>",
                            "<tool_call>", "end with </parameter> as usual", "a\n</parameter>\nb", "a\n</function>\nb",
                            "a\n</tool_call>\nb", "a\n<parameter=other>\nb"}) {
    EXPECT_EQ(typed(R"({"type": "string"})", value), Json(value).dump());
  }
}

TEST(Characters, StayWholeEverywhere) {
  EXPECT_EQ(parse(thinking(with_tools()), "é🙂</think>河🙂\n" + call("ls", parameter("path", "🙂ü"))),
            (Answer{"é🙂", "河🙂", {R"(ls {"path":"🙂ü"})"}}));
  EXPECT_EQ(parse(with_tools(), R"(<tool_call>{"name": "ls", "arguments": {"path": "\ud83d\ude42 \ud83d"}})").calls,
            Calls{"ls {\"path\":\"🙂 \uFFFD\"}"});
}

TEST(Characters, ThatAreInvalidAreReplacedAlone) {
  EXPECT_EQ(parse(thinking(with_tools()), "x\xFFy</think>x\x80y" + call("ls", parameter("path", "x\xF0\x9Fy"))),
            (Answer{"x\uFFFDy", "x\uFFFDy", {"ls {\"path\":\"x\uFFFDy\"}"}}));
  EXPECT_EQ(parse({}, "x\xF0\x9F", true).text, "x\uFFFD");
}

TEST(Stops, LeakNothingAndReleaseFalseStarts) {
  const Settings settings{.stop_strings = {"END", "\n\n"}};
  EXPECT_EQ(parse(settings, "a.ENDb"), (Answer{.text = "a.", .stop_string = "END"}));
  EXPECT_EQ(parse(settings, "a\n\nb"), (Answer{.text = "a", .stop_string = "\n\n"}));
  EXPECT_EQ(parse(settings, "ENTER EN"), (Answer{.text = "ENTER EN"}));
  EXPECT_EQ(parse({.stop_strings = {"<b>"}}, "a<b>c"), (Answer{.text = "a", .stop_string = "<b>"}));
}

TEST(Stops, MatchInTheTextOnly) {
  Settings settings = thinking(with_tools());
  settings.stop_strings = {"END", "\n\n"};
  EXPECT_EQ(parse(settings, "END\n\nso</think>\n\nHiENDx"),
            (Answer{.reasoning = "END\n\nso", .text = "Hi", .stop_string = "END"}));
  EXPECT_EQ(parse(settings, "</think>EN" + call("ls", parameter("path", "END")) + "D"),
            (Answer{"", "EN\nD", {R"(ls {"path":"END"})"}}));
  EXPECT_EQ(parse(settings, "</think>aEND" + call("ls")), (Answer{.text = "a", .stop_string = "END"}));
}

TEST(AnyOutput, KeepsThePromisesHoweverItIsCut) {
  const std::vector<std::string_view> fragments = {"<think>",
                                                   "</think>",
                                                   "<tool_call>",
                                                   "</tool_call>",
                                                   "<function=ls>",
                                                   "<function=x>",
                                                   "</function>",
                                                   "\n",
                                                   "\n",
                                                   " ",
                                                   "<parameter=path>",
                                                   "<parameter=depth>",
                                                   "</parameter>",
                                                   "<tool_call>\n<function=ls>\n<parameter=depth>\n",
                                                   "<tool_call>{\"name\": \"ls\", \"arguments\": {",
                                                   "<tool_call>{\"arguments\": ",
                                                   "\"name\": \"ls\"",
                                                   "\"path\": ",
                                                   "\"depth\": ",
                                                   "{",
                                                   "}",
                                                   "[",
                                                   "]",
                                                   ",",
                                                   "\"",
                                                   "'",
                                                   "\\",
                                                   "\\ud83d",
                                                   "12",
                                                   "true",
                                                   "a",
                                                   "EN",
                                                   "D",
                                                   "```",
                                                   "🙂",
                                                   "\xF0",
                                                   "\u00A0"};
  std::mt19937 random(1);
  size_t calls = 0;
  for (int round = 0; round < 5000 && !HasFailure(); ++round) {
    std::string output;
    for (size_t count = random() % 24; count > 0; --count) output += fragments[random() % fragments.size()];
    Settings settings = with_tools(random() % 2 ? &qwen_xml_calls() : &qwen_json_calls());
    settings.starts_in_reasoning = random() % 2;
    settings.continues_text = random() % 4 == 0;
    settings.single_call = random() % 4 == 0;
    if (random() % 2) settings.stop_strings = {"END", "\n\n", "}<"};
    const bool cut_off = random() % 2;
    SCOPED_TRACE(output);
    const Answer whole = parse_pieces(settings, {output}, cut_off);
    EXPECT_EQ(parse_pieces(settings, in_pieces(output, 1), cut_off), whole);
    EXPECT_EQ(parse_pieces(settings, in_pieces(output, 2 + random() % 12), cut_off), whole);
    calls += whole.calls.size();
  }
  EXPECT_GT(calls, 1000);
}

}  // namespace
}  // namespace sluice::parsing
