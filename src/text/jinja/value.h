#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "text/jinja/text.h"

namespace sluice::jinja {

// Holds every integer of a JSON document, signed or not.
using Integer = __int128;

class Items;
struct Statement;

// A Python value. Cheap to copy; all but namespaces and iterators are immutable.
class Value {
 public:
  enum Kind : uint8_t {
    kUndefined,
    kNone,
    kBoolean,
    kInteger,
    kFloat,
    kString,
    kList,
    kTuple,
    kRange,
    kView,      // The keys, values or items of a dict.
    kIterator,  // What map and select give: always true, without a length, and spent once it has been read.
    kDict,
    kNamespace,
    kLoop,
    kMethod,    // Its items are the receiver and the name.
    kFunction,  // Its text is the name of a global function.
    kMacro,
  };

  Value();
  Value(const Value&);
  Value(Value&&) noexcept;
  Value& operator=(const Value&);
  Value& operator=(Value&&) noexcept;
  ~Value();

  // `name` is what was looked up in vain.
  static Value undefined(const Value& name);
  static Value none();
  static Value boolean(bool value);
  static Value integer(Integer value);
  static Value real(double value);
  static Value string(Text text);
  static Value string(std::string_view text) { return string(Text(text)); }
  static Value collection(Kind kind, Items items);
  static Value function(const Value& name);
  static Value loop(const Value& items, size_t index);
  // These two do not own their object, so values can form no cycles.
  static Value space(Items& members);
  static Value macro(const Statement& definition, uint64_t scope_serial);

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_whole() const { return kind_ == kBoolean || kind_ == kInteger; }
  bool is_number() const { return is_whole() || kind_ == kFloat; }
  bool is_indexable() const { return kind_ >= kList && kind_ <= kRange; }
  bool is_collection() const { return kind_ >= kList && kind_ <= kDict; }
  bool is_callable() const { return kind_ >= kMethod; }
  bool is_nothing() const { return kind_ == kUndefined || kind_ == kNone; }
  bool truthy() const;
  bool same_object(const Value& other) const;
  std::string_view type_name() const;

  // A string that went through `safe` or `escape`. Adding a plain string to it escapes that one.
  bool is_markup() const { return markup_; }
  Value with_markup(bool markup) const;

  // These fail on a value of another type.
  Integer whole() const;
  int64_t index() const;  // Clamped far inside the range of its type.
  double number() const;
  const Text& text() const;
  std::string_view view() const { return text().view(); }
  [[noreturn]] void fail_expected(std::string_view expected) const;
  void require_defined() const;

  // These need a value of the right kind.
  const Items& items() const { return *static_cast<const Items*>(object_.get()); }
  Items& members() const { return *const_cast<Items*>(&items()); }
  const Statement& definition() const { return *static_cast<const Statement*>(object_.get()); }
  std::string_view function_name() const { return static_cast<const Text*>(object_.get())->view(); }
  size_t loop_index() const { return static_cast<size_t>(integer_); }
  uint64_t scope_serial() const { return static_cast<uint64_t>(integer_); }

 private:
  Value(Kind kind, Integer integer, std::shared_ptr<const void> object);

  Integer integer_ = 0;
  std::shared_ptr<const void> object_;
  double float_ = 0;
  Kind kind_ = kUndefined;
  bool markup_ = false;
  int16_t depth_ = 0;  // Bounded, because destructors and comparisons recurse.
};

// The elements of a collection. In a dict or namespace they are the keys, in order of insertion, and each has a value.
class Items {
 public:
  Items();
  Items(Items&&) noexcept;
  Items& operator=(Items&&) noexcept;
  ~Items();

  size_t size() const { return elements_.size(); }
  bool empty() const { return elements_.empty(); }
  const Value& operator[](size_t i) const { return elements_[i]; }
  const Value* begin() const { return elements_.data(); }
  const Value* end() const { return elements_.data() + elements_.size(); }
  void push_back(Value element);

  const std::vector<Value>& values() const { return values_; }
  const Value* find(const Value& key) const;
  void set(const Value& key, Value value);
  // As set, for a key that is known to be new.
  void add(Value key, Value value);

  // How many elements of an iterator have been read.
  mutable size_t consumed = 0;

 private:
  std::vector<Value> elements_;
  std::vector<Value> values_;
  Charge charge_;
};

inline Value make_list(Items items) { return Value::collection(Value::kList, std::move(items)); }
Value make_pair(Value first, Value second, Value::Kind kind = Value::kTuple);

bool equal(const Value& a, const Value& b);

}  // namespace sluice::jinja
