#include "text/jinja/parser.h"

#include <utility>

#include "text/jinja/expression_parser.h"

namespace sluice::jinja {
namespace {

class Parser {
 public:
  explicit Parser(TokenReader& tokens) : tokens_(tokens), expressions_(tokens) {}

  // Reads up to a tag that begins with one of `ends`, and leaves that word unread. With none, reads to the end.
  Block parse_block(std::initializer_list<std::string_view> ends) {
    const DepthGuard guard(depth_, kMaxSyntaxDepth, "blocks");
    Block block;
    while (tokens_.peek().kind != Token::kEnd) {
      const Token& token = tokens_.next();
      if (token.kind == Token::kTagBegin &&
          std::any_of(ends.begin(), ends.end(), [&](auto end) { return tokens_.sees(end); })) {
        return block;
      }
      Statement& statement = block.emplace_back();
      statement.line = token.line;
      if (token.kind == Token::kData) {
        statement.expressions.push_back(expressions_.node(Expression::kConstant));
        statement.expressions[0].value = Value::string(token.text);
      } else if (token.kind == Token::kPrintBegin) {
        statement.expressions.push_back(expressions_.parse_tuple());
        tokens_.expect(Token::kPrintEnd, "'}}'");
      } else {
        parse_tag(statement);
        tokens_.expect(Token::kTagEnd, "'%}'");
      }
    }
    if (ends.size() > 0) tokens_.fail_expected(fmt::format("'{}'", *(ends.end() - 1)));
    return block;
  }

 private:
  void parse_tag(Statement& statement) {
    const std::string& tag = tokens_.expect(Token::kName, "the name of a tag").text;
    if (tag == "if") return parse_if(statement);
    if (tag == "for") return parse_for(statement);
    if (tag == "set") return parse_set(statement);
    if (tag == "with") return parse_with(statement);
    if (tag == "macro") return parse_macro(statement);
    if (tag == "call") return parse_call(statement);
    if (tag == "filter") {
      statement.kind = Statement::kFilter;
      return parse_filtered_body(statement, expressions_.parse_filter(expressions_.node(Expression::kBlockText)),
                                 "endfilter");
    }
    if (tag == "generation") {
      // It marks the assistant's text for training. All that shows in the output is its own scope.
      statement.kind = Statement::kWith;
      return parse_closed_body(statement, "endgeneration");
    }
    if (tag == "break" || tag == "continue") {
      if (!in_loop_) fail("'{}' is outside a loop", tag);
      statement.kind = tag == "break" ? Statement::kBreak : Statement::kContinue;
      return;
    }
    if (tag.starts_with("end") || tag == "else" || tag == "elif") fail("'{}' does not belong to the open block", tag);
    fail("the tag '{}' is not supported", tag);
  }

  void parse_body(Statement& statement, std::initializer_list<std::string_view> ends) {
    tokens_.take(":");
    tokens_.expect(Token::kTagEnd, "'%}'");
    statement.blocks.push_back(parse_block(ends));
  }

  // A body that break and continue cannot leave.
  void parse_closed_body(Statement& statement, std::string_view end) {
    const bool was_in_loop = std::exchange(in_loop_, false);
    parse_body(statement, {end});
    tokens_.next();
    in_loop_ = was_in_loop;
  }

  void parse_if(Statement& statement) {
    statement.kind = Statement::kIf;
    do {
      statement.expressions.push_back(expressions_.parse_tuple(false));
      parse_body(statement, {"elif", "else", "endif"});
    } while (tokens_.take("elif"));
    if (tokens_.take("else")) parse_body(statement, {"endif"});
    tokens_.next();
  }

  void parse_for(Statement& statement) {
    statement.kind = Statement::kFor;
    statement.expressions.push_back(expressions_.parse_target());
    tokens_.expect("in");
    statement.expressions.push_back(expressions_.parse_tuple(false));
    statement.expressions.push_back(tokens_.take("if") ? expressions_.parse_expression() : Expression());
    if (tokens_.sees("recursive")) fail("'recursive' loops are not supported");
    const bool was_in_loop = std::exchange(in_loop_, true);
    parse_body(statement, {"else", "endfor"});
    in_loop_ = was_in_loop;
    if (tokens_.take("else")) parse_body(statement, {"endfor"});
    tokens_.next();
  }

  void parse_set(Statement& statement) {
    statement.expressions.push_back(expressions_.parse_target());
    if (tokens_.take("=")) {
      statement.kind = Statement::kSet;
      statement.expressions.push_back(expressions_.parse_tuple());
    } else {
      statement.kind = Statement::kSetBlock;
      parse_filtered_body(statement, expressions_.node(Expression::kBlockText), "endset");
    }
  }

  void parse_filtered_body(Statement& statement, Expression filters, std::string_view end) {
    while (tokens_.take("|")) filters = expressions_.parse_filter(std::move(filters));
    statement.expressions.push_back(std::move(filters));
    parse_closed_body(statement, end);
  }

  void parse_with(Statement& statement) {
    statement.kind = Statement::kWith;
    while (tokens_.peek().kind != Token::kTagEnd) {
      if (!statement.expressions.empty()) tokens_.expect(",");
      statement.expressions.push_back(expressions_.parse_target());
      tokens_.expect("=");
      statement.expressions.push_back(expressions_.parse_expression());
    }
    parse_body(statement, {"endwith"});
    tokens_.next();
  }

  void parse_macro(Statement& statement) {
    statement.kind = Statement::kMacro;
    statement.expressions.push_back(expressions_.parse_name(Expression::kName));
    expressions_.parse_parameters(statement.expressions);
    parse_macro_body(statement, "endmacro");
  }

  void parse_call(Statement& statement) {
    statement.kind = Statement::kCall;
    statement.expressions.emplace_back();
    if (tokens_.sees("(")) expressions_.parse_parameters(statement.expressions);
    statement.expressions[0] = expressions_.parse_expression();
    if (statement.expressions[0].kind != Expression::kCall) fail("'call' must be followed by a call");
    parse_macro_body(statement, "endcall");
  }

  void parse_macro_body(Statement& statement, std::string_view end) {
    const size_t start = tokens_.position();
    parse_closed_body(statement, end);
    statement.reads_varargs = tokens_.read_since(start, "varargs");
    statement.reads_kwargs = tokens_.read_since(start, "kwargs");
  }

  TokenReader& tokens_;
  ExpressionParser expressions_;
  int depth_ = 0;
  bool in_loop_ = false;
};

// As in Jinja, an unknown filter or test under a condition is an error only once it is reached.
void check_builtins(const Expression& expression) {
  if (expression.kind == Expression::kConditional) return;
  const bool is_filter = expression.kind == Expression::kFilter;
  if ((is_filter || expression.kind == Expression::kTest) && expression.builtin == nullptr) {
    fail("line {}: the {} '{}' is not supported", expression.line, is_filter ? "filter" : "test",
         expression.value.view());
  }
  for (const Expression& operand : expression.operands) check_builtins(operand);
}

void check_builtins(const Block& block) {
  for (const Statement& statement : block) {
    if (statement.kind == Statement::kIf) continue;
    for (const Expression& expression : statement.expressions) check_builtins(expression);
    for (const Block& inner : statement.blocks) check_builtins(inner);
  }
}

}  // namespace

Block parse(std::string_view source) {
  TokenReader tokens(tokenize(source));
  Block block;
  try {
    block = Parser(tokens).parse_block({});
  } catch (const Error& error) {
    fail("line {}: {}", tokens.line(), error.what());
  }
  check_builtins(block);
  return block;
}

}  // namespace sluice::jinja
