#pragma once

#include <initializer_list>
#include <span>
#include <string_view>

#include "base/error.h"
#include "text/jinja/value.h"

namespace sluice::jinja {

struct Arguments {
  // Fails unless the arguments fit these parameters, of which the first `required` have no default.
  void expect(std::initializer_list<std::string_view> parameters, size_t required = 0) const;
  // The argument at a position or of a name, or `fallback` if neither was given.
  Value get(size_t position, std::string_view name, const Value& fallback = Value::none()) const;
  // A copy without the first `count` positional arguments.
  Arguments without_first(size_t count) const;

  Items positional;
  Items named;
};

// A filter, test or method. A global function gets an undefined subject.
using Builtin = Value (*)(const Value& subject, const Arguments& arguments);

struct NamedBuiltin {
  std::string_view name;
  Builtin run;
};

// These give null for a name that they do not know.
Builtin find_builtin(std::span<const NamedBuiltin> table, std::string_view name);
Builtin find_filter(std::string_view name);
Builtin find_sequence_filter(std::string_view name);
Builtin find_test(std::string_view name);
Builtin find_function(std::string_view name);
Builtin find_method(const Value& receiver, std::string_view name);

// These fail for such a name.
Builtin require_filter(std::string_view name);
Builtin require_test(std::string_view name);

inline bool has_method(const Value& receiver, std::string_view name) { return find_method(receiver, name) != nullptr; }
// Methods such as append and update. Transformers' sandbox hides them.
bool changes_receiver(const Value& receiver, std::string_view name);

// What dict() and namespace() hold when called with these arguments.
Items members_from(const Arguments& arguments);

// Thrown by raise_exception(): the template works, and turns the conversation down.
class Refusal : public Error {
 public:
  using Error::Error;
};

}  // namespace sluice::jinja
