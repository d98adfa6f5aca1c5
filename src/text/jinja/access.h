#pragma once

#include "text/jinja/value.h"

namespace sluice::jinja {

// `object.name` prefers a method to an item of that name, and `object[key]` prefers the item.
Value get_attribute(const Value& object, const Value& name);
Value get_item(const Value& object, const Value& key);
// A bound that was left out is none.
Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step);

size_t length_of(const Value& value);
// A collection whose items() are what a for loop would visit.
Value iterate(const Value& value);
// The keys and values of a dict, as tuples.
Items pairs_of(const Value& dict);

}  // namespace sluice::jinja
