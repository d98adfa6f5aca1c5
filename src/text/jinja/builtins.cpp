#include "text/jinja/builtins.h"

#include <algorithm>

namespace sluice::jinja {

void Arguments::expect(std::initializer_list<std::string_view> parameters, size_t required) const {
  if (positional.size() > parameters.size()) {
    fail("found {} arguments where at most {} are supported", positional.size(), parameters.size());
  }
  for (const Value& name : named) {
    if (std::find(parameters.begin() + positional.size(), parameters.end(), name.view()) == parameters.end()) {
      fail("the argument '{}' is unknown or given twice", name.view());
    }
  }
  for (size_t i = positional.size(); i < required; ++i) {
    const std::string_view name = parameters.begin()[i];
    if (named.find(Value::string(name)) == nullptr) fail("the argument '{}' is missing", name);
  }
}

Value Arguments::get(size_t position, std::string_view name, const Value& fallback) const {
  if (position < positional.size()) return positional[position];
  for (size_t i = 0; i < named.size(); ++i) {
    if (named[i].view() == name) return named.values()[i];
  }
  return fallback;
}

Arguments Arguments::without_first(size_t count) const {
  Arguments rest;
  for (size_t i = count; i < positional.size(); ++i) rest.positional.push_back(positional[i]);
  for (size_t i = 0; i < named.size(); ++i) rest.named.add(named[i], named.values()[i]);
  return rest;
}

Builtin find_builtin(std::span<const NamedBuiltin> table, std::string_view name) {
  for (const NamedBuiltin& entry : table) {
    if (entry.name == name) return entry.run;
  }
  return nullptr;
}

Builtin require_filter(std::string_view name) {
  const Builtin filter = find_filter(name);
  if (filter == nullptr) fail("the filter '{:.100}' is not supported", name);
  return filter;
}

Builtin require_test(std::string_view name) {
  const Builtin test = find_test(name);
  if (test == nullptr) fail("the test '{:.100}' is not supported", name);
  return test;
}

}  // namespace sluice::jinja
