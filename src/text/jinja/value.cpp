#include "text/jinja/value.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace sluice::jinja {
namespace {

// The object with its reference counts and the allocator's header.
template <class Object>
struct Counted {
  explicit Counted(Object contents) : object(std::move(contents)) { charge.grow(sizeof(Counted) + 32); }

  Object object;
  Charge charge;
};

template <class Object>
std::shared_ptr<const void> share(Object object) {
  const auto counted = std::make_shared<Counted<Object>>(std::move(object));
  return {counted, &counted->object};
}

std::shared_ptr<const void> borrow(const void* object) { return {std::shared_ptr<const void>(), object}; }

void append_counted(std::vector<Value>& values, Value value, Charge& charge) {
  spend(1);
  if (values.size() == values.capacity()) {
    const size_t more = std::max<size_t>(values.size(), 2);
    charge.grow(more * sizeof(Value));
    values.reserve(values.size() + more);
  }
  values.push_back(std::move(value));
}

bool equal_dicts(const Items& a, const Items& b) {
  if (a.size() != b.size()) return false;
  for (size_t i = 0; i < a.size(); ++i) {
    const Value* other = b.find(a[i]);
    if (other == nullptr || !equal(a.values()[i], *other)) return false;
  }
  return true;
}

}  // namespace

// Out of line, because inlining the reference counting everywhere doubles the compile time.
Value::Value() = default;
Value::Value(const Value&) = default;
Value::Value(Value&&) noexcept = default;
Value& Value::operator=(const Value&) = default;
Value& Value::operator=(Value&&) noexcept = default;
Value::~Value() = default;
Items::Items() = default;
Items::Items(Items&&) noexcept = default;
Items& Items::operator=(Items&&) noexcept = default;
Items::~Items() = default;

Value::Value(Kind kind, Integer integer, std::shared_ptr<const void> object)
    : integer_(integer), object_(std::move(object)), kind_(kind) {}

Value Value::undefined(const Value& name) { return {kUndefined, 0, name.is(kString) ? name.object_ : nullptr}; }
Value Value::none() { return {kNone, 0, nullptr}; }
Value Value::boolean(bool value) { return {kBoolean, value ? 1 : 0, nullptr}; }
Value Value::integer(Integer value) { return {kInteger, value, nullptr}; }
Value Value::string(Text text) { return {kString, 0, share(std::move(text))}; }
Value Value::function(const Value& name) { return {kFunction, 0, name.object_}; }
Value Value::space(Items& members) { return {kNamespace, 0, borrow(&members)}; }

Value Value::macro(const Statement& definition, uint64_t scope_serial) {
  return {kMacro, scope_serial, borrow(&definition)};
}

Value Value::real(double value) {
  Value result(kFloat, 0, nullptr);
  result.float_ = value;
  return result;
}

Value Value::collection(Kind kind, Items items) {
  int16_t depth = 0;
  for (const Value& element : items) depth = std::max(depth, element.depth_);
  for (const Value& value : items.values()) depth = std::max(depth, value.depth_);
  if (depth >= kMaxValueDepth) fail("values nest deeper than the limit of {} levels", kMaxValueDepth);
  Value result(kind, 0, share(std::move(items)));
  result.depth_ = static_cast<int16_t>(depth + 1);
  return result;
}

Value Value::loop(const Value& items, size_t index) {
  Value result(kLoop, index, items.object_);
  result.depth_ = items.depth_;
  return result;
}

bool Value::truthy() const {
  if (is_nothing()) return false;
  if (is_whole()) return integer_ != 0;
  if (is(kFloat)) return float_ != 0;
  if (is(kString)) return text().size() != 0;
  return !is_collection() || is(kIterator) || !items().empty();
}

bool Value::same_object(const Value& other) const {
  return kind_ == other.kind_ && integer_ == other.integer_ && float_ == other.float_ && object_ == other.object_;
}

std::string_view Value::type_name() const {
  static constexpr std::array<std::string_view, kMacro + 1> kNames = {
      "undefined", "none",      "bool", "int",       "float", "string", "list",     "tuple", "range",
      "dict view", "generator", "dict", "namespace", "loop",  "method", "function", "macro"};
  return kNames[kind_];
}

Value Value::with_markup(bool markup) const {
  Value result = *this;
  result.markup_ = markup;
  return result;
}

Integer Value::whole() const {
  if (!is_whole()) fail_expected("an integer");
  return integer_;
}

int64_t Value::index() const {
  constexpr Integer kBound = Integer{1} << 60;
  return static_cast<int64_t>(std::clamp(whole(), -kBound, kBound));
}

double Value::number() const {
  if (!is_number()) fail_expected("a number");
  return is(kFloat) ? float_ : static_cast<double>(integer_);
}

const Text& Value::text() const {
  if (!is(kString)) fail_expected("a string");
  return *static_cast<const Text*>(object_.get());
}

void Value::fail_expected(std::string_view expected) const {
  require_defined();
  fail("expected {}, found {}", expected, type_name());
}

void Value::require_defined() const {
  if (!is(kUndefined)) return;
  if (!object_) fail("a value is undefined");
  fail("'{:.100}' is undefined", static_cast<const Text*>(object_.get())->view());
}

void Items::push_back(Value element) { append_counted(elements_, std::move(element), charge_); }

const Value* Items::find(const Value& key) const {
  for (size_t i = 0; i < size(); ++i) {
    if (equal(elements_[i], key)) return &values_[i];
  }
  return nullptr;
}

void Items::set(const Value& key, Value value) {
  if (key.is(Value::kList) || key.is(Value::kDict)) fail("a {} cannot be a key", key.type_name());
  if (const Value* old = find(key)) {
    values_[old - values_.data()] = std::move(value);
  } else {
    add(key, std::move(value));
  }
}

void Items::add(Value key, Value value) {
  append_counted(elements_, std::move(key), charge_);
  append_counted(values_, std::move(value), charge_);
}

Value make_pair(Value first, Value second, Value::Kind kind) {
  Items items;
  items.push_back(std::move(first));
  items.push_back(std::move(second));
  return Value::collection(kind, std::move(items));
}

bool equal(const Value& a, const Value& b) {
  if (a.is(Value::kString) && b.is(Value::kString)) {
    spend_copying(std::min(a.text().size(), b.text().size()));
    return a.view() == b.view();
  }
  spend(1);
  if (a.is_whole() && b.is_whole()) return a.whole() == b.whole();
  if (a.is_number() && b.is_number()) return a.number() == b.number();
  if (a.kind() != b.kind()) return false;
  if (a.is_nothing() || a.same_object(b)) return true;
  if (a.is(Value::kDict)) return equal_dicts(a.items(), b.items());
  if (!a.is_indexable() && !a.is(Value::kView)) return false;
  return std::equal(a.items().begin(), a.items().end(), b.items().begin(), b.items().end(), equal);
}

}  // namespace sluice::jinja
