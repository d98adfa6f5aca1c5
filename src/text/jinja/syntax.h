#pragma once

#include <vector>

#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/value.h"

namespace sluice::jinja {

struct Expression {
  // Each comment names the operands.
  enum Kind : uint8_t {
    kAbsent,       // Stands where something optional was left out.
    kConstant,     // `value`
    kName,         // `value` is the name.
    kBlockText,    // What the body of a set or filter block rendered.
    kList,         // elements
    kTuple,        // elements
    kDict,         // key, value, key, value...
    kAttribute,    // object; `value` is the name.
    kItem,         // object, key
    kSlice,        // object, start, stop, step
    kCall,         // callee, arguments
    kFilter,       // subject, arguments; `value` is the name.
    kTest,         // subject, arguments; `value` is the name.
    kNamed,        // An argument or a default; `value` is the parameter's name.
    kNot,          // operand
    kMinus,        // operand
    kAnd,          // left, right
    kOr,           // left, right
    kBinary,       // left, right
    kComparisons,  // first, then a kLink for each further one
    kLink,         // right
    kConditional,  // result, condition, alternative
  };

  Kind kind = kAbsent;
  Operator operation = Operator::kAdd;  // Of kBinary and kLink.
  int line = 0;
  int height = 1;
  Builtin builtin = nullptr;  // Of kFilter and kTest. Null for an unknown one in a branch that may never run.
  Value value;
  std::vector<Expression> operands;
};

struct Statement;
using Block = std::vector<Statement>;

struct Statement {
  // Each comment names the expressions, and then the blocks.
  enum Kind : uint8_t {
    kPrint,     // value
    kIf,        // conditions; a block for each, and perhaps one for else
    kFor,       // target, sequence, condition; body, else
    kSet,       // target, value
    kSetBlock,  // target, filters; body
    kFilter,    // filters; body
    kWith,      // target, value, target, value...; body
    kMacro,     // name, a kNamed for each parameter; body
    kCall,      // call, a kNamed for each parameter of the caller; body
    kBreak,
    kContinue,
  };

  Kind kind = kPrint;
  int line = 0;
  // Whether the body of a macro reads these names, without which extra arguments are errors.
  bool reads_varargs = false;
  bool reads_kwargs = false;
  std::vector<Expression> expressions;
  std::vector<Block> blocks;
};

}  // namespace sluice::jinja
