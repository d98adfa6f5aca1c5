#include "text/jinja/access.h"

#include <algorithm>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/strings.h"

namespace sluice::jinja {
namespace {

Value loop_attribute(const Value& loop, const Value& name) {
  const std::string_view field = name.view();
  const size_t index = loop.loop_index();
  const size_t length = loop.items().size();
  if (field == "index0") return Value::integer(index);
  if (field == "index") return Value::integer(index + 1);
  if (field == "first") return Value::boolean(index == 0);
  if (field == "last") return Value::boolean(index + 1 == length);
  if (field == "length") return Value::integer(length);
  if (field == "revindex") return Value::integer(length - index);
  if (field == "revindex0") return Value::integer(length - index - 1);
  if (field == "depth") return Value::integer(1);
  if (field == "depth0") return Value::integer(0);
  if (field == "previtem" && index > 0) return loop.items()[index - 1];
  if (field == "nextitem" && index + 1 < length) return loop.items()[index + 1];
  return Value::undefined(name);
}

const Value* find_member(const Value& object, const Value& key) {
  return object.is(Value::kDict) || object.is(Value::kNamespace) ? object.items().find(key) : nullptr;
}

// The positions that a slice selects: `count` of them from `first` on.
struct Selection {
  int64_t first;
  int64_t step;
  int64_t count;
};

Selection select(int64_t length, const Value& start, const Value& stop, const Value& stride) {
  const int64_t step = stride.is(Value::kNone) ? 1 : stride.index();
  if (step == 0) fail("a slice's step cannot be zero");
  const int64_t lowest = step > 0 ? 0 : -1;
  const int64_t highest = lowest + length;
  const auto position = [&](const Value& bound, int64_t fallback) {
    if (bound.is(Value::kNone)) return fallback;
    return std::clamp(bound.index() < 0 ? bound.index() + length : bound.index(), lowest, highest);
  };
  const int64_t first = position(start, step > 0 ? lowest : highest);
  const int64_t last = position(stop, step > 0 ? highest : lowest);
  const int64_t distance = step > 0 ? last - first : first - last;
  return {first, step, distance <= 0 ? 0 : (distance - 1) / std::abs(step) + 1};
}

Value slice_text(const Text& text, const Selection& selection) {
  if (selection.step == 1) {
    const size_t begin = offset_of_character(text.view(), selection.first);
    return Value::string(text.slice({begin, begin + offset_of_character(text.view().substr(begin), selection.count)}));
  }
  const Items characters = characters_of(text);
  Text part;
  for (int64_t i = 0; i < selection.count; ++i) part.append(characters[selection.first + i * selection.step].text());
  return Value::string(std::move(part));
}

}  // namespace

Value get_attribute(const Value& object, const Value& name) {
  object.require_defined();
  if (has_method(object, name.view())) return make_pair(object, name, Value::kMethod);
  if (object.is(Value::kLoop)) return loop_attribute(object, name);
  const Value* member = find_member(object, name);
  return member != nullptr && !changes_receiver(object, name.view()) ? *member : Value::undefined(name);
}

Value get_item(const Value& object, const Value& key) {
  object.require_defined();
  if (const Value* member = find_member(object, key)) return *member;
  if (key.is(Value::kString)) return get_attribute(object, key);
  if (!key.is_whole() || !(object.is_indexable() || object.is(Value::kString))) return {};
  const auto length = static_cast<int64_t>(length_of(object));
  const int64_t index = key.index() < 0 ? key.index() + length : key.index();
  if (index < 0 || index >= length) return {};
  return object.is_indexable() ? object.items()[index] : slice_text(object.text(), {index, 1, 1});
}

Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (!object.is_indexable() && !object.is(Value::kString)) object.fail_expected("a list or string to slice");
  const Selection selection = select(static_cast<int64_t>(length_of(object)), start, stop, step);
  if (object.is(Value::kString)) return slice_text(object.text(), selection).with_markup(object.is_markup());
  Items part;
  for (int64_t i = 0; i < selection.count; ++i) part.push_back(object.items()[selection.first + i * selection.step]);
  return Value::collection(object.kind(), std::move(part));
}

size_t length_of(const Value& value) {
  if (value.is(Value::kUndefined)) return 0;
  if (value.is(Value::kString)) return count_characters(value.view());
  if (!value.is_collection() || value.is(Value::kIterator)) value.fail_expected("a value with a length");
  return value.items().size();
}

Value iterate(const Value& value) {
  if (value.is(Value::kString)) return make_list(characters_of(value.text()));
  if (value.is(Value::kUndefined)) return make_list({});
  if (!value.is_collection()) value.fail_expected("a value to loop over");
  if (!value.is(Value::kIterator)) return value;
  const Items& source = value.items();
  Items rest;
  while (source.consumed < source.size()) rest.push_back(source[source.consumed++]);
  return make_list(std::move(rest));
}

Items pairs_of(const Value& dict) {
  if (!dict.is(Value::kDict)) dict.fail_expected("a dict");
  const Items& keys = dict.items();
  Items pairs;
  for (size_t i = 0; i < keys.size(); ++i) pairs.push_back(make_pair(keys[i], keys.values()[i]));
  return pairs;
}

}  // namespace sluice::jinja
