#pragma once

#include "text/jinja/syntax.h"
#include "text/jinja/token_reader.h"

namespace sluice::jinja {

// Recursive descent with Jinja's precedences, which are not quite Python's.
class ExpressionParser {
 public:
  explicit ExpressionParser(TokenReader& tokens) : tokens_(tokens) {}

  Expression parse_expression();
  // One expression, or several with commas. In the head of a for loop, `if` starts no conditional.
  Expression parse_tuple(bool with_conditional = true);
  // What can be assigned to: a name, a namespace's attribute, or a tuple of targets.
  Expression parse_target();
  // One filter after its '|'.
  Expression parse_filter(Expression subject);
  // "(a, b=1)", as a kNamed each.
  void parse_parameters(std::vector<Expression>& parameters);
  // A node that holds the next token, which must be a name.
  Expression parse_name(Expression::Kind kind);

  // A node on the current line.
  Expression node(Expression::Kind kind) const;

 private:
  // From the loosest to the tightest.
  enum class Level : uint8_t { kOr, kAnd, kNot, kComparison, kSum, kConcatenation, kProduct, kPower, kUnary };

  Expression parse_level(Level level);
  Expression parse_comparisons();
  Expression parse_unary(bool with_filters);
  Expression parse_primary();
  Expression parse_number();
  Expression parse_collection(Expression::Kind kind, std::string_view closer);
  Expression parse_postfixes(Expression subject);
  Expression parse_subscript(Expression object);
  Expression parse_call(Expression callee);
  Expression parse_test(Expression subject);
  void parse_arguments(Expression& call);
  bool take_operator(Level level, Operator& operation);
  Expression constant(Value value) const;
  Expression wrap(Expression::Kind kind, Expression operand) const;

  TokenReader& tokens_;
  int depth_ = 0;
};

}  // namespace sluice::jinja
