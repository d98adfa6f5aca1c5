// What may follow `is`.

#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"

namespace sluice::jinja {
namespace {

template <bool (*kHolds)(const Value&)>
Value plain(const Value& value, const Arguments& arguments) {
  arguments.expect({});
  return Value::boolean(kHolds(value));
}

template <Operator kOperator>
Value compared(const Value& value, const Arguments& arguments) {
  arguments.expect({"other"}, 1);
  return apply(kOperator, value, arguments.get(0, "other"));
}

template <Value::Kind kKind>
bool is_kind(const Value& value) {
  return value.is(kKind);
}

bool leaves_remainder(const Value& value, const Value& divisor, int remainder) {
  return equal(apply(Operator::kModulo, value, divisor), Value::integer(remainder));
}

bool string_method_holds(const Value& value, std::string_view name) {
  const Value text = to_string(value);
  return find_method(text, name)(text, {}).truthy();
}

// Jinja's undefined value can be called, measured, indexed and looped over, so it passes three of these.
bool is_callable(const Value& value) { return value.is_callable() || value.is(Value::kUndefined); }
bool is_sequence(const Value& value) {
  return value.is(Value::kUndefined) || value.is(Value::kString) || value.is_indexable() || value.is(Value::kDict);
}
bool is_iterable(const Value& value) { return is_sequence(value) || value.is_collection(); }
bool is_defined(const Value& value) { return !value.is(Value::kUndefined); }
bool is_escaped(const Value& value) { return value.is_markup(); }
bool is_even(const Value& value) { return leaves_remainder(value, Value::integer(2), 0); }
bool is_odd(const Value& value) { return leaves_remainder(value, Value::integer(2), 1); }
bool is_false(const Value& value) { return value.is(Value::kBoolean) && !value.truthy(); }
bool is_true(const Value& value) { return value.is(Value::kBoolean) && value.truthy(); }
bool is_number(const Value& value) { return value.is_number(); }
bool is_lower_case(const Value& value) { return string_method_holds(value, "islower"); }
bool is_upper_case(const Value& value) { return string_method_holds(value, "isupper"); }
bool names_filter(const Value& value) { return find_filter(value.view()) != nullptr; }
bool names_test(const Value& value) { return find_test(value.view()) != nullptr; }

Value divisible_by(const Value& value, const Arguments& arguments) {
  arguments.expect({"num"}, 1);
  return Value::boolean(leaves_remainder(value, arguments.get(0, "num"), 0));
}

Value same_as(const Value& value, const Arguments& arguments) {
  arguments.expect({"other"}, 1);
  return Value::boolean(value.same_object(arguments.get(0, "other")));
}

constexpr NamedBuiltin kTests[] = {
    {"!=", compared<Operator::kNotEqual>},
    {"<", compared<Operator::kLess>},
    {"<=", compared<Operator::kLessOrEqual>},
    {"==", compared<Operator::kEqual>},
    {">", compared<Operator::kGreater>},
    {">=", compared<Operator::kGreaterOrEqual>},
    {"boolean", plain<is_kind<Value::kBoolean>>},
    {"callable", plain<is_callable>},
    {"defined", plain<is_defined>},
    {"divisibleby", divisible_by},
    {"eq", compared<Operator::kEqual>},
    {"equalto", compared<Operator::kEqual>},
    {"escaped", plain<is_escaped>},
    {"even", plain<is_even>},
    {"false", plain<is_false>},
    {"filter", plain<names_filter>},
    {"float", plain<is_kind<Value::kFloat>>},
    {"ge", compared<Operator::kGreaterOrEqual>},
    {"greaterthan", compared<Operator::kGreater>},
    {"gt", compared<Operator::kGreater>},
    {"in", compared<Operator::kIn>},
    {"integer", plain<is_kind<Value::kInteger>>},
    {"iterable", plain<is_iterable>},
    {"le", compared<Operator::kLessOrEqual>},
    {"lessthan", compared<Operator::kLess>},
    {"lower", plain<is_lower_case>},
    {"lt", compared<Operator::kLess>},
    {"mapping", plain<is_kind<Value::kDict>>},
    {"ne", compared<Operator::kNotEqual>},
    {"none", plain<is_kind<Value::kNone>>},
    {"number", plain<is_number>},
    {"odd", plain<is_odd>},
    {"sameas", same_as},
    {"sequence", plain<is_sequence>},
    {"string", plain<is_kind<Value::kString>>},
    {"test", plain<names_test>},
    {"true", plain<is_true>},
    {"undefined", plain<is_kind<Value::kUndefined>>},
    {"upper", plain<is_upper_case>},
};

}  // namespace

Builtin find_test(std::string_view name) { return find_builtin(kTests, name); }

}  // namespace sluice::jinja
