#include "text/jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "text/jinja/access.h"
#include "text/jinja/formatting.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace sluice::jinja {
namespace {

// Python's integers have no limit. This one leaves room for a sum, or a change of sign, without overflow.
constexpr Integer kMaxInteger = Integer{1} << 125;

[[noreturn]] void fail_overflow() { fail("an integer is beyond the limit of 2**125"); }

[[noreturn]] void fail_operands(std::string_view action, const Value& left, const Value& right) {
  left.require_defined();
  right.require_defined();
  fail("cannot {} {} and {}", action, left.type_name(), right.type_name());
}

Integer checked(Integer value) {
  if (value > kMaxInteger || value < -kMaxInteger) fail_overflow();
  return value;
}

Integer checked_product(Integer a, Integer b) {
  if (std::abs(static_cast<double>(a) * static_cast<double>(b)) > static_cast<double>(kMaxInteger)) fail_overflow();
  return checked(a * b);
}

Integer integer_arithmetic(Operator operation, Integer a, Integer b) {
  if (operation == Operator::kAdd) return checked(a + b);
  if (operation == Operator::kSubtract) return checked(a - b);
  if (operation == Operator::kMultiply) return checked_product(a, b);
  if (operation == Operator::kPower) {
    Integer power = 1;
    for (; b > 0; b /= 2) {
      if (b % 2 == 1) power = checked_product(power, a);
      if (b > 1) a = checked_product(a, a);
    }
    return power;
  }
  const Integer quotient = a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
  return operation == Operator::kFloorDivide ? quotient : a - quotient * b;
}

double float_arithmetic(Operator operation, double a, double b) {
  if (operation == Operator::kAdd) return a + b;
  if (operation == Operator::kSubtract) return a - b;
  if (operation == Operator::kMultiply) return a * b;
  if (operation == Operator::kDivide) return a / b;
  if (operation == Operator::kPower) return std::pow(a, b);
  double remainder = std::fmod(a, b);
  if (remainder != 0 && (remainder < 0) != (b < 0)) remainder += b;
  return operation == Operator::kModulo ? std::copysign(remainder, b) : std::round((a - remainder) / b);
}

Value arithmetic(Operator operation, const Value& left, const Value& right) {
  if (!left.is_number() || !right.is_number()) {
    fail_operands(operation == Operator::kAdd ? "add" : "do arithmetic on", left, right);
  }
  const bool divides = operation >= Operator::kDivide && operation <= Operator::kModulo;
  const bool inverts = operation == Operator::kPower && right.number() < 0;
  if ((divides && right.number() == 0) || (inverts && left.number() == 0)) fail("division by zero");
  if (left.is_whole() && right.is_whole() && operation != Operator::kDivide && !inverts) {
    return Value::integer(integer_arithmetic(operation, left.whole(), right.whole()));
  }
  return Value::real(float_arithmetic(operation, left.number(), right.number()));
}

bool is_list_or_tuple(const Value& value) { return value.is(Value::kList) || value.is(Value::kTuple); }

Value add(const Value& left, const Value& right) {
  if (left.is(Value::kString) && right.is(Value::kString)) {
    const bool markup = left.is_markup() || right.is_markup();
    Text sum;
    for (const Value* part : {&left, &right}) {
      if (markup && !part->is_markup()) {
        sum.append(escape_html(part->text()));
      } else {
        sum.append(part->text());
      }
    }
    return Value::string(std::move(sum)).with_markup(markup);
  }
  if (!is_list_or_tuple(left) || left.kind() != right.kind()) return arithmetic(Operator::kAdd, left, right);
  Items sum;
  for (const Value& element : left.items()) sum.push_back(element);
  for (const Value& element : right.items()) sum.push_back(element);
  return Value::collection(left.kind(), std::move(sum));
}

Value multiply(const Value& left, const Value& right) {
  const Value& sequence = right.is_whole() ? left : right;
  const Value& count = right.is_whole() ? right : left;
  if (count.is_whole() && sequence.is(Value::kString)) return Value::string(repeat(sequence.text(), count.index()));
  if (!count.is_whole() || !is_list_or_tuple(sequence)) return arithmetic(Operator::kMultiply, left, right);
  Items product;
  for (int64_t i = 0; i < count.index() && !sequence.items().empty(); ++i) {
    for (const Value& element : sequence.items()) product.push_back(element);
  }
  return Value::collection(sequence.kind(), std::move(product));
}

Value concatenate(const Value& left, const Value& right) {
  Text text;
  append_str(text, left);
  append_str(text, right);
  return Value::string(std::move(text));
}

}  // namespace

Value apply(Operator operation, const Value& left, const Value& right) {
  switch (operation) {
    case Operator::kAdd: return add(left, right);
    case Operator::kMultiply: return multiply(left, right);
    case Operator::kConcatenate: return concatenate(left, right);
    case Operator::kEqual: return Value::boolean(equal(left, right));
    case Operator::kNotEqual: return Value::boolean(!equal(left, right));
    case Operator::kLess: return Value::boolean(less(left, right));
    case Operator::kLessOrEqual: return Value::boolean(less(left, right) || equal(left, right));
    case Operator::kGreater: return Value::boolean(less(right, left));
    case Operator::kGreaterOrEqual: return Value::boolean(less(right, left) || equal(left, right));
    case Operator::kIn: return Value::boolean(contains(right, left));
    case Operator::kNotIn: return Value::boolean(!contains(right, left));
    case Operator::kModulo:
      if (left.is(Value::kString)) return Value::string(format_percent(left.text(), right));
      [[fallthrough]];
    default: return arithmetic(operation, left, right);
  }
}

Value negate(const Value& value) {
  return value.is_whole() ? Value::integer(-value.whole()) : Value::real(-value.number());
}

Integer truncate(double value) {
  if (!(std::abs(value) <= static_cast<double>(kMaxInteger))) fail_overflow();
  return static_cast<Integer>(value);
}

bool less(const Value& a, const Value& b) {
  spend(1);
  if (a.is_whole() && b.is_whole()) return a.whole() < b.whole();
  if (a.is_number() && b.is_number()) return a.number() < b.number();
  if (a.is(Value::kString) && b.is(Value::kString)) {
    spend_copying(std::min(a.text().size(), b.text().size()));
    return a.view() < b.view();
  }
  if (!is_list_or_tuple(a) || a.kind() != b.kind()) fail_operands("order", a, b);
  const auto [x, y] = std::mismatch(a.items().begin(), a.items().end(), b.items().begin(), b.items().end(), equal);
  return y != b.items().end() && (x == a.items().end() || less(*x, *y));
}

bool contains(const Value& container, const Value& element) {
  if (container.is(Value::kString)) return find_first(container.view(), element.view()) != std::string_view::npos;
  const Value elements = iterate(container);
  for (const Value& candidate : elements.items()) {
    if (equal(candidate, element)) return true;
  }
  return false;
}

std::vector<size_t> sorted_order(const Items& keys, bool descending) {
  std::vector<size_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  for (const Value& key : keys) {
    if (key.is(Value::kFloat) && std::isnan(key.number())) fail("cannot sort nan");
  }
  std::stable_sort(order.begin(), order.end(),
                   [&](size_t a, size_t b) { return descending ? less(keys[b], keys[a]) : less(keys[a], keys[b]); });
  return order;
}

}  // namespace sluice::jinja
