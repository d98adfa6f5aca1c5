#include "text/jinja/expression_parser.h"

#include <charconv>

namespace sluice::jinja {
namespace {

void add_operand(Expression& parent, Expression operand) {
  parent.height = std::max(parent.height, operand.height + 1);
  if (parent.height > kMaxExpressionHeight) {
    fail("an expression chains more than the limit of {} operations", kMaxExpressionHeight);
  }
  parent.operands.push_back(std::move(operand));
}

}  // namespace

Expression ExpressionParser::node(Expression::Kind kind) const { return {.kind = kind, .line = tokens_.line()}; }

Expression ExpressionParser::constant(Value value) const {
  Expression result = node(Expression::kConstant);
  result.value = std::move(value);
  return result;
}

Expression ExpressionParser::wrap(Expression::Kind kind, Expression operand) const {
  Expression result = node(kind);
  add_operand(result, std::move(operand));
  return result;
}

Expression ExpressionParser::parse_name(Expression::Kind kind) {
  Expression result = node(kind);
  result.value = Value::string(tokens_.expect(Token::kName, "a name").text);
  return result;
}

Expression ExpressionParser::parse_expression() {
  const DepthGuard guard(depth_, kMaxSyntaxDepth, "expressions");
  Expression result = parse_level(Level::kOr);
  while (tokens_.take("if")) {
    result = wrap(Expression::kConditional, std::move(result));
    add_operand(result, parse_level(Level::kOr));
    add_operand(result, tokens_.take("else") ? parse_expression() : node(Expression::kAbsent));
  }
  return result;
}

Expression ExpressionParser::parse_tuple(bool with_conditional) {
  const auto parse_element = [&] { return with_conditional ? parse_expression() : parse_level(Level::kOr); };
  Expression first = parse_element();
  if (!tokens_.sees(",")) return first;
  Expression tuple = wrap(Expression::kTuple, std::move(first));
  while (tokens_.take(",")) {
    const Token::Kind next = tokens_.peek().kind;
    if (next == Token::kPrintEnd || next == Token::kTagEnd || tokens_.sees(")")) break;
    add_operand(tuple, parse_element());
  }
  return tuple;
}

Expression ExpressionParser::parse_target() {
  const DepthGuard guard(depth_, kMaxSyntaxDepth, "expressions");
  Expression tuple = node(Expression::kTuple);
  do {
    if (tokens_.take("(")) {
      add_operand(tuple, parse_target());
      tokens_.expect(")");
    } else if (tokens_.sees(".", 1)) {
      Expression space = parse_name(Expression::kName);
      tokens_.next();
      Expression member = parse_name(Expression::kAttribute);
      add_operand(member, std::move(space));
      add_operand(tuple, std::move(member));
    } else {
      add_operand(tuple, parse_name(Expression::kName));
    }
    if (tuple.operands.size() == 1 && !tokens_.sees(",")) return std::move(tuple.operands[0]);
  } while (tokens_.take(",") && !tokens_.sees(")"));
  return tuple;
}

void ExpressionParser::parse_parameters(std::vector<Expression>& parameters) {
  tokens_.expect("(");
  while (!tokens_.sees(")")) {
    Expression parameter = parse_name(Expression::kNamed);
    add_operand(parameter, tokens_.take("=") ? parse_expression() : node(Expression::kAbsent));
    parameters.push_back(std::move(parameter));
    if (!tokens_.take(",")) break;
  }
  tokens_.expect(")");
}

bool ExpressionParser::take_operator(Level level, Operator& operation) {
  struct Spelling {
    std::string_view symbol;
    Level level;
    Operator operation;
  };
  static constexpr Spelling kSpellings[] = {
      {"==", Level::kComparison, Operator::kEqual},    {"!=", Level::kComparison, Operator::kNotEqual},
      {"<", Level::kComparison, Operator::kLess},      {"<=", Level::kComparison, Operator::kLessOrEqual},
      {">", Level::kComparison, Operator::kGreater},   {">=", Level::kComparison, Operator::kGreaterOrEqual},
      {"in", Level::kComparison, Operator::kIn},       {"+", Level::kSum, Operator::kAdd},
      {"-", Level::kSum, Operator::kSubtract},         {"~", Level::kConcatenation, Operator::kConcatenate},
      {"*", Level::kProduct, Operator::kMultiply},     {"/", Level::kProduct, Operator::kDivide},
      {"//", Level::kProduct, Operator::kFloorDivide}, {"%", Level::kProduct, Operator::kModulo},
      {"**", Level::kPower, Operator::kPower},
  };
  if (level == Level::kOr) return tokens_.take("or");
  if (level == Level::kAnd) return tokens_.take("and");
  if (level == Level::kComparison && tokens_.sees("in", 1) && tokens_.take("not")) {
    operation = Operator::kNotIn;
    return tokens_.take("in");
  }
  for (const Spelling& spelling : kSpellings) {
    if (spelling.level != level || !tokens_.take(spelling.symbol)) continue;
    operation = spelling.operation;
    return true;
  }
  return false;
}

Expression ExpressionParser::parse_level(Level level) {
  if (level == Level::kUnary) return parse_unary(true);
  if (level == Level::kComparison) return parse_comparisons();
  if (level == Level::kNot && tokens_.take("not")) {
    const DepthGuard guard(depth_, kMaxSyntaxDepth, "expressions");
    return wrap(Expression::kNot, parse_level(Level::kNot));
  }
  const auto tighter = static_cast<Level>(static_cast<int>(level) + 1);
  const auto kind = level == Level::kOr    ? Expression::kOr
                    : level == Level::kAnd ? Expression::kAnd
                                           : Expression::kBinary;
  Expression result = parse_level(tighter);
  for (Operator operation{}; take_operator(level, operation);) {
    result = wrap(kind, std::move(result));
    result.operation = operation;
    add_operand(result, parse_level(tighter));
  }
  return result;
}

Expression ExpressionParser::parse_comparisons() {
  Expression chain = wrap(Expression::kComparisons, parse_level(Level::kSum));
  for (Operator operation{}; take_operator(Level::kComparison, operation);) {
    Expression link = wrap(Expression::kLink, parse_level(Level::kSum));
    link.operation = operation;
    add_operand(chain, std::move(link));
  }
  if (chain.operands.size() == 1) return std::move(chain.operands[0]);
  return chain;
}

Expression ExpressionParser::parse_unary(bool with_filters) {
  Expression result;
  if (tokens_.sees("-") || tokens_.sees("+")) {
    const DepthGuard guard(depth_, kMaxSyntaxDepth, "expressions");
    const bool plus = tokens_.next().text == "+";
    result = wrap(Expression::kMinus, parse_unary(false));
    if (plus) result = wrap(Expression::kMinus, std::move(result));
  } else {
    result = parse_postfixes(parse_primary());
  }
  while (with_filters) {
    if (tokens_.take("|")) {
      result = parse_filter(std::move(result));
    } else if (tokens_.take("is")) {
      result = parse_test(std::move(result));
    } else if (tokens_.sees("(")) {
      result = parse_call(std::move(result));
    } else {
      break;
    }
  }
  return result;
}

Expression ExpressionParser::parse_primary() {
  if (tokens_.take("true") || tokens_.take("True")) return constant(Value::boolean(true));
  if (tokens_.take("false") || tokens_.take("False")) return constant(Value::boolean(false));
  if (tokens_.take("none") || tokens_.take("None")) return constant(Value::none());
  if (tokens_.take("[")) return parse_collection(Expression::kList, "]");
  if (tokens_.take("{")) return parse_collection(Expression::kDict, "}");
  if (tokens_.take("(")) {
    Expression inner = tokens_.sees(")") ? node(Expression::kTuple) : parse_tuple();
    tokens_.expect(")");
    return inner;
  }
  const Token::Kind kind = tokens_.peek().kind;
  if (kind == Token::kName) return parse_name(Expression::kName);
  if (kind == Token::kInteger || kind == Token::kFloat) return parse_number();
  Text text(tokens_.expect(Token::kString, "an expression").text);
  while (tokens_.peek().kind == Token::kString) text.append(tokens_.next().text);
  return constant(Value::string(std::move(text)));
}

Expression ExpressionParser::parse_number() {
  const Token& token = tokens_.next();
  const std::string_view digits = token.text;
  uint64_t whole = 0;
  double real = 0;
  const bool is_whole = token.kind == Token::kInteger;
  const auto result = is_whole ? std::from_chars(digits.begin(), digits.end(), whole)
                               : std::from_chars(digits.begin(), digits.end(), real);
  if (result.ec != std::errc()) fail("the number {:.40} does not fit in 64 bits", digits);
  return constant(is_whole ? Value::integer(whole) : Value::real(real));
}

Expression ExpressionParser::parse_collection(Expression::Kind kind, std::string_view closer) {
  Expression collection = node(kind);
  while (!tokens_.sees(closer)) {
    add_operand(collection, parse_expression());
    if (kind == Expression::kDict) {
      tokens_.expect(":");
      add_operand(collection, parse_expression());
    }
    if (!tokens_.take(",")) break;
  }
  tokens_.expect(closer);
  return collection;
}

Expression ExpressionParser::parse_postfixes(Expression subject) {
  while (true) {
    if (tokens_.sees("(")) {
      subject = parse_call(std::move(subject));
    } else if (tokens_.take("[")) {
      subject = parse_subscript(std::move(subject));
    } else if (!tokens_.take(".")) {
      return subject;
    } else if (tokens_.peek().kind == Token::kInteger) {
      subject = wrap(Expression::kItem, std::move(subject));
      add_operand(subject, parse_number());
    } else {
      Expression attribute = parse_name(Expression::kAttribute);
      add_operand(attribute, std::move(subject));
      subject = std::move(attribute);
    }
  }
}

Expression ExpressionParser::parse_subscript(Expression object) {
  const auto parse_bound = [&] {
    return tokens_.sees(":") || tokens_.sees("]") ? constant(Value::none()) : parse_expression();
  };
  if (tokens_.sees("]")) tokens_.fail_expected("an index");
  Expression result = wrap(Expression::kItem, std::move(object));
  add_operand(result, parse_bound());
  if (tokens_.take(":")) {
    result.kind = Expression::kSlice;
    add_operand(result, parse_bound());
    add_operand(result, tokens_.take(":") ? parse_bound() : constant(Value::none()));
  }
  tokens_.expect("]");
  return result;
}

Expression ExpressionParser::parse_call(Expression callee) {
  Expression call = wrap(Expression::kCall, std::move(callee));
  parse_arguments(call);
  return call;
}

void ExpressionParser::parse_arguments(Expression& call) {
  tokens_.expect("(");
  while (!tokens_.sees(")")) {
    if (tokens_.sees("*") || tokens_.sees("**")) fail("unpacking arguments with '*' or '**' is not supported");
    if (tokens_.sees("=", 1)) {
      Expression argument = parse_name(Expression::kNamed);
      tokens_.next();
      add_operand(argument, parse_expression());
      add_operand(call, std::move(argument));
    } else {
      add_operand(call, parse_expression());
    }
    if (!tokens_.take(",")) break;
  }
  tokens_.expect(")");
}

Expression ExpressionParser::parse_filter(Expression subject) {
  Expression filter = parse_name(Expression::kFilter);
  filter.builtin = find_filter(filter.value.view());
  add_operand(filter, std::move(subject));
  if (tokens_.sees("(")) parse_arguments(filter);
  return filter;
}

Expression ExpressionParser::parse_test(Expression subject) {
  const bool negated = tokens_.take("not");
  Expression test = parse_name(Expression::kTest);
  test.builtin = find_test(test.value.view());
  add_operand(test, std::move(subject));
  const Token::Kind next = tokens_.peek().kind;
  const bool value_follows = (next >= Token::kName && next <= Token::kFloat) || tokens_.sees("[") || tokens_.sees("{");
  if (tokens_.sees("(")) {
    parse_arguments(test);
  } else if (value_follows && !tokens_.sees("else") && !tokens_.sees("or") && !tokens_.sees("and")) {
    add_operand(test, parse_postfixes(parse_primary()));
  }
  if (negated) return wrap(Expression::kNot, std::move(test));
  return test;
}

}  // namespace sluice::jinja
