#pragma once

#include <vector>

#include "text/jinja/value.h"

namespace sluice::jinja {

enum class Operator : uint8_t {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kFloorDivide,
  kModulo,
  kPower,
  kConcatenate,
  kEqual,
  kNotEqual,
  kLess,
  kLessOrEqual,
  kGreater,
  kGreaterOrEqual,
  kIn,
  kNotIn,
};

Value apply(Operator operation, const Value& left, const Value& right);
Value negate(const Value& value);
// Python's int() of a float.
Integer truncate(double value);
bool less(const Value& a, const Value& b);
bool contains(const Value& container, const Value& element);
// The positions of `keys` in stable sorted order.
std::vector<size_t> sorted_order(const Items& keys, bool descending);

}  // namespace sluice::jinja
