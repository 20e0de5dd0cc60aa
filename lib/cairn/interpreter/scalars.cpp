// Python's arithmetic, which a graph uses on the batch size and on what it reads from tensors.
#include <cmath>
#include <map>

#include "cairn/interpreter/operators.h"

namespace cairn {
namespace {

using c10::IValue;

bool is_true(const IValue& value) {
  return value.isTensor() ? value.toTensor().is_nonzero() : value.toScalar().toBool();
}

double real_of(const IValue& value) {
  return value.toScalar().toDouble();
}

/// It throws for what is out of range or not a number, as Python does.
IValue whole(double value) {
  return at::Scalar(value).toLong();
}

using Unary = std::function<IValue(const IValue&)>;
using Binary = std::function<IValue(const IValue&, const IValue&)>;

/// The result is an integer if both operands are. Sizes are far below where doubles lose digits.
Binary arithmetic(double (*function)(double, double)) {
  return [function](const IValue& a, const IValue& b) {
    const double result = function(real_of(a), real_of(b));
    return a.isDouble() || b.isDouble() ? IValue(result) : whole(result);
  };
}

template <class Function>
Binary on_reals(Function function) {
  return [function](const IValue& a, const IValue& b) { return function(real_of(a), real_of(b)); };
}

template <class Function>
Binary on_bits(Function function) {
  return [function](const IValue& a, const IValue& b) {
    const int64_t result = function(a.toScalar().toLong(), b.toScalar().toLong());
    return a.isBool() && b.isBool() ? IValue(result != 0) : IValue(result);
  };
}

const std::map<std::string, Binary>& binary_functions() {
  static const std::map<std::string, Binary> all{
      {"_operator.add", arithmetic([](double a, double b) { return a + b; })},
      {"_operator.sub", arithmetic([](double a, double b) { return a - b; })},
      {"_operator.mul", arithmetic([](double a, double b) { return a * b; })},
      {"_operator.floordiv", arithmetic([](double a, double b) { return std::floor(a / b); })},
      {"_operator.mod", arithmetic([](double a, double b) { return a - b * std::floor(a / b); })},
      {"_operator.lshift", arithmetic([](double a, double b) { return a * std::exp2(b); })},
      {"_operator.rshift",
       arithmetic([](double a, double b) { return std::floor(a / std::exp2(b)); })},
      {"torch.sym_max", arithmetic([](double a, double b) { return std::max(a, b); })},
      {"torch.sym_min", arithmetic([](double a, double b) { return std::min(a, b); })},
      {"_operator.pow",
       [](const IValue& a, const IValue& b) {
         const double result = std::pow(real_of(a), real_of(b));
         return a.isDouble() || b.isDouble() || real_of(b) < 0 ? IValue(result) : whole(result);
       }},
      {"_operator.truediv", on_reals(std::divides())},
      {"_operator.eq", on_reals(std::equal_to())},
      {"_operator.ne", on_reals(std::not_equal_to())},
      {"_operator.lt", on_reals(std::less())},
      {"_operator.le", on_reals(std::less_equal())},
      {"_operator.gt", on_reals(std::greater())},
      {"_operator.ge", on_reals(std::greater_equal())},
      {"_operator.and_", on_bits(std::bit_and())},
      {"_operator.or_", on_bits(std::bit_or())},
  };
  return all;
}

const std::map<std::string, Unary>& unary_functions() {
  static const std::map<std::string, Unary> all{
      {"_operator.truth", is_true},
      {"_operator.pos", [](const IValue& a) { return a; }},
      {"_operator.neg", [](const IValue& a) { return -a.toScalar(); }},
      {"math.trunc", [](const IValue& a) { return whole(std::trunc(real_of(a))); }},
      {"math.floor", [](const IValue& a) { return whole(std::floor(real_of(a))); }},
      {"math.ceil", [](const IValue& a) { return whole(std::ceil(real_of(a))); }},
      {"torch.sym_int", [](const IValue& a) { return whole(std::trunc(real_of(a))); }},
      {"torch.sym_float", real_of},
      {"torch.sym_not", [](const IValue& a) { return !is_true(a); }},
      {"torch._sym_sqrt", [](const IValue& a) { return std::sqrt(real_of(a)); }},
  };
  return all;
}

}  // namespace

Step::Kernel find_scalar_function(const std::string& target, size_t arguments) {
  using torch::jit::Stack;
  if (arguments == 1 && unary_functions().contains(target)) {
    return [call = unary_functions().at(target)](Stack& stack) { stack = {call(stack[0])}; };
  }
  if (arguments == 2 && binary_functions().contains(target)) {
    return [call = binary_functions().at(target)](Stack& stack) {
      stack = {call(stack[0], stack[1])};
    };
  }
  if (arguments == 3 && target == "torch.sym_ite") {
    return [](Stack& stack) { stack = {stack[is_true(stack[0]) ? 1 : 2]}; };
  }
  return nullptr;
}

}  // namespace cairn
