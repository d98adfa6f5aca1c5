#include "text/jinja/evaluator.h"

#include <forward_list>

#include "text/jinja/access.h"
#include "text/jinja/printing.h"

namespace sluice::jinja {
namespace {

constexpr const char* kWhatRecurses = "macro calls, blocks and expressions";

class Evaluator {
 public:
  Text render(const Block& program, Items variables) {
    Scope top(*this, nullptr);
    top.variables = std::move(variables);
    Text out;
    run(program, out);
    return out;
  }

  int line() const { return line_; }

 private:
  enum class Flow : uint8_t { kOnward, kBreak, kContinue };

  // The current scope for as long as it lives. Each pass through a loop has its own.
  struct Scope {
    Scope(Evaluator& evaluator, const Scope* enclosing)
        : evaluator(evaluator), enclosing(enclosing), interrupted(evaluator.scope_), serial(++evaluator.scope_count_) {
      evaluator.scope_ = this;
    }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { evaluator.scope_ = interrupted; }

    Evaluator& evaluator;
    const Scope* enclosing;  // Where look-ups go on. For a macro, the scope of its definition.
    Scope* interrupted;
    uint64_t serial;
    Items variables;
  };

  Flow run(const Block& block, Text& out) {
    const DepthGuard guard(depth_, kMaxEvaluationDepth, kWhatRecurses);
    for (const Statement& statement : block) {
      line_ = statement.line;
      spend(1);
      if (const Flow flow = run(statement, out); flow != Flow::kOnward) return flow;
    }
    return Flow::kOnward;
  }

  Flow run(const Statement& statement, Text& out) {
    const std::vector<Expression>& parts = statement.expressions;
    switch (statement.kind) {
      case Statement::kIf: return run_if(statement, out);
      case Statement::kFor: return run_for(statement, out);
      case Statement::kWith: return run_with(statement, out);
      case Statement::kBreak: return Flow::kBreak;
      case Statement::kContinue: return Flow::kContinue;
      case Statement::kPrint: append_str(out, evaluate(parts[0])); break;
      case Statement::kSet: assign(parts[0], evaluate(parts[1])); break;
      case Statement::kSetBlock: assign(parts[0], filtered_body(statement)); break;
      case Statement::kFilter: append_str(out, filtered_body(statement)); break;
      case Statement::kMacro: assign(parts[0], Value::macro(statement, scope_->serial)); break;
      case Statement::kCall: append_str(out, evaluate_call(parts[0], &statement)); break;
    }
    return Flow::kOnward;
  }

  Flow run_if(const Statement& statement, Text& out) {
    size_t branch = 0;
    while (branch < statement.expressions.size() && !evaluate(statement.expressions[branch]).truthy()) ++branch;
    return branch < statement.blocks.size() ? run(statement.blocks[branch], out) : Flow::kOnward;
  }

  Flow run_for(const Statement& statement, Text& out) {
    const Value elements = loop_elements(statement);
    // Jinja runs the else block unless some pass reached the end of the body.
    bool finished_a_pass = false;
    for (size_t index = 0; index < elements.items().size(); ++index) {
      const Scope pass(*this, scope_);
      scope_->variables.add(loop_name_, Value::loop(elements, index));
      assign(statement.expressions[0], elements.items()[index]);
      const Flow flow = run(statement.blocks[0], out);
      if (flow == Flow::kBreak) break;
      finished_a_pass |= flow == Flow::kOnward;
    }
    if (finished_a_pass || statement.blocks.size() == 1) return Flow::kOnward;
    const Scope otherwise(*this, scope_);
    return run(statement.blocks[1], out);
  }

  Value loop_elements(const Statement& statement) {
    Value all = iterate(evaluate(statement.expressions[1]));
    const Expression& condition = statement.expressions[2];
    if (condition.kind == Expression::kAbsent) return all;
    const Scope trial(*this, scope_);
    Items kept;
    for (const Value& element : all.items()) {
      assign(statement.expressions[0], element);
      if (evaluate(condition).truthy()) kept.push_back(element);
    }
    return make_list(std::move(kept));
  }

  Flow run_with(const Statement& statement, Text& out) {
    Items values;
    for (size_t i = 1; i < statement.expressions.size(); i += 2) values.push_back(evaluate(statement.expressions[i]));
    const Scope inner(*this, scope_);
    for (size_t i = 0; i < values.size(); ++i) assign(statement.expressions[2 * i], values[i]);
    return run(statement.blocks[0], out);
  }

  Value filtered_body(const Statement& statement) {
    const Scope inner(*this, scope_);
    Text body;
    run(statement.blocks[0], body);
    // It is the first leaf that the filters evaluate, so no other block can come between.
    block_text_ = Value::string(std::move(body));
    return evaluate(statement.expressions.back());
  }

  void assign(const Expression& target, const Value& value) {
    if (target.kind == Expression::kName) return scope_->variables.set(target.value, value);
    if (target.kind == Expression::kAttribute) {
      const Value space = evaluate(target.operands[0]);
      if (!space.is(Value::kNamespace)) space.fail_expected("a namespace to assign to");
      return space.members().set(target.value, value);
    }
    const Value parts = iterate(value);
    const size_t count = parts.items().size();
    if (count != target.operands.size()) fail("cannot unpack {} values into {}", count, target.operands.size());
    for (size_t i = 0; i < count; ++i) assign(target.operands[i], parts.items()[i]);
  }

  Value look_up(const Value& name) const {
    for (const Scope* scope = scope_; scope != nullptr; scope = scope->enclosing) {
      if (const Value* value = scope->variables.find(name)) return *value;
    }
    const bool is_function = name.view() == "namespace" || find_function(name.view()) != nullptr;
    return is_function ? Value::function(name) : Value::undefined(name);
  }

  Value evaluate(const Expression& expression) {
    const DepthGuard guard(depth_, kMaxEvaluationDepth, kWhatRecurses);
    spend(1);
    const std::vector<Expression>& operands = expression.operands;
    switch (expression.kind) {
      case Expression::kConstant: return expression.value;
      case Expression::kName: return look_up(expression.value);
      case Expression::kBlockText: return std::move(block_text_);
      case Expression::kList: return evaluate_sequence(expression, Value::kList);
      case Expression::kTuple: return evaluate_sequence(expression, Value::kTuple);
      case Expression::kDict: return evaluate_dict(expression);
      case Expression::kCall: return evaluate_call(expression, nullptr);
      case Expression::kComparisons: return evaluate_comparisons(expression);
      case Expression::kConditional: return evaluate(operands[evaluate(operands[1]).truthy() ? 0 : 2]);
      case Expression::kAbsent: return {};
      default: return evaluate_operation(expression, evaluate(operands[0]));
    }
  }

  // For the nodes that begin by evaluating their first operand.
  Value evaluate_operation(const Expression& expression, Value first) {
    const std::vector<Expression>& operands = expression.operands;
    if (expression.kind == Expression::kAnd) return first.truthy() ? evaluate(operands[1]) : first;
    if (expression.kind == Expression::kOr) return first.truthy() ? first : evaluate(operands[1]);
    if (expression.kind == Expression::kBinary || expression.kind == Expression::kItem) {
      const Value second = evaluate(operands[1]);
      line_ = expression.line;
      return expression.kind == Expression::kItem ? get_item(first, second)
                                                  : apply(expression.operation, first, second);
    }
    const Arguments rest = evaluate_arguments(expression);
    switch (expression.kind) {
      case Expression::kAttribute: return get_attribute(first, expression.value);
      case Expression::kSlice: return get_slice(first, rest.positional[0], rest.positional[1], rest.positional[2]);
      case Expression::kNot: return Value::boolean(!first.truthy());
      case Expression::kMinus: return negate(first);
      case Expression::kFilter:
      case Expression::kTest: return builtin_of(expression)(first, rest);
      default: return first;
    }
  }

  static Builtin builtin_of(const Expression& expression) {
    if (expression.builtin != nullptr) return expression.builtin;
    return (expression.kind == Expression::kFilter ? require_filter : require_test)(expression.value.view());
  }

  Value evaluate_sequence(const Expression& expression, Value::Kind kind) {
    Items elements;
    for (const Expression& operand : expression.operands) elements.push_back(evaluate(operand));
    return Value::collection(kind, std::move(elements));
  }

  Value evaluate_dict(const Expression& expression) {
    Items members;
    for (size_t i = 0; i < expression.operands.size(); i += 2) {
      const Value key = evaluate(expression.operands[i]);
      members.set(key, evaluate(expression.operands[i + 1]));
    }
    return Value::collection(Value::kDict, std::move(members));
  }

  Value evaluate_comparisons(const Expression& expression) {
    Value left = evaluate(expression.operands[0]);
    for (const Expression& link : std::span(expression.operands).subspan(1)) {
      Value right = evaluate(link.operands[0]);
      line_ = link.line;
      if (!apply(link.operation, left, right).truthy()) return Value::boolean(false);
      left = std::move(right);
    }
    return Value::boolean(true);
  }

  // The operands after the first.
  Arguments evaluate_arguments(const Expression& expression) {
    Arguments arguments;
    for (const Expression& operand : std::span(expression.operands).subspan(1)) {
      if (operand.kind == Expression::kNamed) {
        arguments.named.set(operand.value, evaluate(operand.operands[0]));
      } else {
        arguments.positional.push_back(evaluate(operand));
      }
    }
    line_ = expression.line;
    return arguments;
  }

  Value evaluate_callee(const Expression& callee) {
    if (callee.kind != Expression::kAttribute) return evaluate(callee);
    const Value receiver = evaluate(callee.operands[0]);
    line_ = callee.line;
    Value method = get_attribute(receiver, callee.value);
    if (!method.is(Value::kUndefined)) return method;
    const std::string_view name = callee.value.view();
    if (changes_receiver(receiver, name)) fail("'{}' is not allowed: a template cannot change a list or dict", name);
    fail("the method '{}' is not supported on a value of type {}", name, receiver.type_name());
  }

  // `call_block` is the statement whose body the callee gets as caller(), if there is one.
  Value evaluate_call(const Expression& expression, const Statement* call_block) {
    const Value callee = evaluate_callee(expression.operands[0]);
    const Arguments arguments = evaluate_arguments(expression);
    if (callee.is(Value::kMacro)) {
      return call_macro(callee, arguments, call_block != nullptr ? Value::macro(*call_block, scope_->serial) : Value());
    }
    if (call_block != nullptr) callee.fail_expected("a macro after 'call'");
    if (callee.is(Value::kMethod)) {
      const Value& receiver = callee.items()[0];
      return find_method(receiver, callee.items()[1].view())(receiver, arguments);
    }
    if (!callee.is(Value::kFunction)) callee.fail_expected("something to call");
    if (const Builtin function = find_function(callee.function_name())) return function({}, arguments);
    namespaces_charge_.grow(2 * sizeof(Items));
    return Value::space(namespaces_.emplace_front(members_from(arguments)));
  }

  Value call_macro(const Value& macro, const Arguments& arguments, const Value& caller) {
    const Scope* home = scope_;
    for (; home != nullptr && home->serial != macro.scope_serial(); home = home->interrupted) spend(1);
    if (home == nullptr) fail("calling a macro after the block that defined it has ended is not supported");
    const int call_line = line_;
    const Scope body(*this, home);
    if (caller.is(Value::kMacro)) scope_->variables.add(Value::string("caller"), caller);
    bind_parameters(macro.definition(), arguments);
    Text out;
    run(macro.definition().blocks[0], out);
    line_ = call_line;
    return Value::string(std::move(out));
  }

  void bind_parameters(const Statement& definition, const Arguments& arguments) {
    const auto parameters = std::span(definition.expressions).subspan(1);
    for (size_t i = 0; i < parameters.size(); ++i) {
      const Value& name = parameters[i].value;
      const Value* given = i < arguments.positional.size() ? &arguments.positional[i] : arguments.named.find(name);
      const Expression& fallback = parameters[i].operands[0];
      if (given != nullptr) {
        scope_->variables.set(name, *given);
      } else {
        scope_->variables.set(name, fallback.kind == Expression::kAbsent ? Value::undefined(name) : evaluate(fallback));
      }
    }
    Items varargs;
    for (size_t i = parameters.size(); i < arguments.positional.size(); ++i) varargs.push_back(arguments.positional[i]);
    Items kwargs;
    for (size_t i = 0; i < arguments.named.size(); ++i) {
      size_t position = arguments.positional.size();
      while (position < parameters.size() && !equal(parameters[position].value, arguments.named[i])) ++position;
      if (position >= parameters.size()) kwargs.add(arguments.named[i], arguments.named.values()[i]);
    }
    if (!definition.reads_varargs && !varargs.empty()) fail("the macro takes at most {} arguments", parameters.size());
    if (!definition.reads_kwargs && !kwargs.empty()) fail("the macro takes no argument '{}'", kwargs[0].view());
    if (definition.reads_varargs) bind_extra("varargs", Value::collection(Value::kTuple, std::move(varargs)));
    if (definition.reads_kwargs) bind_extra("kwargs", Value::collection(Value::kDict, std::move(kwargs)));
  }

  // A parameter of the same name comes first, and so hides it.
  void bind_extra(std::string_view name, Value value) { scope_->variables.add(Value::string(name), std::move(value)); }

  const Value loop_name_ = Value::string("loop");
  Scope* scope_ = nullptr;
  uint64_t scope_count_ = 0;
  std::forward_list<Items> namespaces_;
  Charge namespaces_charge_;
  Value block_text_;
  int depth_ = 0;
  int line_ = 1;
};

}  // namespace

Text render(const Block& program, Items variables) {
  Evaluator evaluator;
  try {
    return evaluator.render(program, std::move(variables));
  } catch (const Refusal&) {
    throw;
  } catch (const Error& error) {
    fail("line {}: {}", evaluator.line(), error.what());
  }
}

}  // namespace sluice::jinja
