#pragma once

// A command as plain data, from which the parser, the man page and the completions are all made.

#include <algorithm>
#include <functional>
#include <string>
#include <vector>

#include "service/option.h"

namespace sluice::cli {

constexpr int kExitFailure = 1;
constexpr int kExitUsage = 2;

// Wrong usage that shows only after parsing.
class UsageError : public Error {
 public:
  using Error::Error;
};

// An option or, if its name has no dashes, an operand.
struct Parameter : Option {
  bool is_required = false;
  bool repeats = false;
  std::vector<std::string> needs, excludes;  // The names of other options.

  bool is_operand() const { return !name.starts_with('-'); }
  // The help puts such a value in brackets. `set` then gets an empty text.
  bool may_lack_value() const { return value.starts_with('['); }
};

// The parameters that a command line has, each with its text. A flag's is empty.
struct Given : std::vector<std::pair<std::string, std::string>> {
  bool has(const std::string& name) const { return std::ranges::count(*this, name, &value_type::first) > 0; }
};

struct Command {
  std::string name, help;
  std::function<int()> run;  // Owns what the parameters set.
  std::vector<Parameter> parameters;
  std::string footer;
  // Gets the names of the parameters in the order given. An Error is wrong usage.
  std::function<void(const std::vector<std::string>& given)> check;
  // If set, it is called before `run`.
  std::function<void(const Command&, const Given&)> prepare;
  // If set, it gets the words after "--".
  std::function<void(std::vector<std::string>)> take_rest;

  // The result is valid until the next addition.
  Parameter& add(Option option);
  void add(const std::vector<Option>& options);
  void add_operand(std::string operand, std::string& target, std::string description);
  Parameter& add_list(std::string option, std::vector<std::string>& target, std::string value, std::string description);
  void add_json(bool& json);
};

// The help of an operand that names a model.
constexpr const char* kModelHelp =
    "A folder, a GGUF file, owner/repo[@revision], an alias, demo, or a name from `sluice list` or a part of one";

}  // namespace sluice::cli
