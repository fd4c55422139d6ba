#include "check/subject.hpp"

#include <algorithm>
#include <cmath>

#include "ndtape/autodiff/arguments.hpp"
#include "ndtape/dispatch/interceptor.hpp"
#include "ndtape/dispatch/op_def.hpp"
#include "ndtape/ops/arithmetic.hpp"
#include "runtime/copy.hpp"
#include "runtime/visit_dtype.hpp"

namespace ndtape::detail {
namespace {

constexpr std::string_view caller = "check_gradients";

RawArray over_reals(const double* reals, const Shape& shape, DType like) {
  return {{shape, contiguous_strides(shape)},
          const_cast<double*>(reals),
          element_count(shape),
          is_complex(like) ? DType::complex128 : DType::float64};
}

void append_reals(std::vector<double>& reals, const NDArray& x) {
  const std::size_t start = reals.size();
  reals.resize(start + static_cast<std::size_t>(x.size() * (is_complex(x.dtype()) ? 2 : 1)));
  convert_elements(over_reals(reals.data() + start, x.shape(), x.dtype()), raw(x));
}

Arrays inexact_only(Arrays arrays) {
  std::erase_if(arrays, [](const NDArray& x) { return !is_inexact(x.dtype()); });
  return arrays;
}

std::vector<double> end_to_end(const Arrays& arrays) {
  std::vector<double> reals;
  for (const NDArray& x : inexact_only(arrays)) append_reals(reals, x);
  return reals;
}

/// Measures one call of the function.
class Meter final : public Interceptor {
 public:
  explicit Meter(Subject& subject) : subject_(subject) { attach(); }

  void ran(const Call& call) override {
    if (call.op.form == OpDef::Form::view || call.op.form == OpDef::Form::composite) return;
    if (subject_.random_op.empty() && call.op.traits.random) subject_.random_op = call.op.name;
    // An op costs as much as this many elements before it does anything.
    subject_.work += 200;
    bool followed = false;
    for (int i = 0; i < call.inputs.size(); ++i) {
      subject_.work += static_cast<double>(call.inputs[i].size());
      followed = followed || is_followed(call.inputs[i]);
    }
    for (const NDArray& output : call.outputs) {
      subject_.work += static_cast<double>(output.size());
      if (!followed || !is_inexact(output.dtype())) continue;
      subject_.epsilon = std::max(subject_.epsilon, epsilon(output.dtype()));
      subject_.magnitude = std::max(subject_.magnitude, largest_finite(reals_of(output)));
    }
  }

 private:
  Subject& subject_;
};

}  // namespace

std::vector<double> reals_of(const NDArray& x) {
  std::vector<double> reals;
  append_reals(reals, x);
  return reals;
}

NDArray from_reals(std::span<const double> reals, const Shape& shape, DType dtype) {
  NDArray x = allocate(shape, dtype);
  convert_elements(raw(x), over_reals(reals.data(), shape, dtype));
  return x;
}

double largest_finite(std::span<const double> values) {
  double largest = 0;
  for (const double value : values) largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  return largest;
}

double representable(double value, DType dtype) {
  visit_dtype(float_types + half_types, real_dtype(dtype),
              [&]<class T>(T) { value = convert<double>(convert<T>(value)); });
  return value;
}

Problem gradient_problem(const Problem& problem, const Arrays& upstream) {
  Problem derived = problem;
  for (std::size_t i = 0; i < upstream.size(); ++i) {
    derived.inputs.push_back(upstream[i]);
    derived.names.push_back(upstream.size() == 1 ? "the upstream gradient" : fmt::format("upstream gradient {}", i));
    derived.masks.emplace_back();
  }
  derived.function = [f = problem.function, count = std::ssize(problem.inputs)](const Arrays& both) {
    Tape tape;
    const Arguments x(caller, {both.begin(), both.begin() + count}, tape);
    return tape.gradients(inexact_only(call(caller, f, x.all())), x.watched(), {both.begin() + count, both.end()});
  };
  return derived;
}

Subject::Subject(Problem given, random::Generator& generator) : problem(std::move(given)) {
  Tape tape;
  const Arguments x(caller, problem.inputs, tape);
  Arrays y;
  {
    const Meter meter(*this);
    y = inexact_only(call(caller, problem.function, x.all()));
  }
  for (const Arrays* arrays : {&x.watched(), &std::as_const(y)}) {
    for (const NDArray& array : *arrays) {
      epsilon = std::max(epsilon, detail::epsilon(array.dtype()));
      work += 2 * static_cast<double>(array.size());
    }
  }
  draw_upstream(y, generator);
  for (std::size_t i = 0; i < problem.inputs.size(); ++i) {
    if (is_inexact(problem.inputs[i].dtype()))
      variables.push_back({static_cast<int>(i), reals_of(problem.inputs[i]), {}});
  }
  try {
    const Arrays found = tape.gradients(y, x.watched(), upstream);
    for (std::size_t i = 0; i < found.size(); ++i) {
      variables[i].gradient = reals_of(found[i]);
      variables[i].scale = largest_finite(variables[i].gradient);
    }
  } catch (const Error& error) {
    backward_error = error;
  }
}

// Random signs and sizes expose a rule that ignores, misplaces or clips its upstream gradient. None is near 0.
void Subject::draw_upstream(const Arrays& y, random::Generator& generator) {
  outputs = end_to_end(y);
  weights = reals_of(generator.uniform({std::ssize(outputs)}, {.low = -1, .high = 1, .dtype = DType::float64}));
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    weights[i] = std::isfinite(outputs[i]) ? weights[i] + std::copysign(0.5, weights[i]) : 0;
    non_finite_outputs += std::isfinite(outputs[i]) ? 0 : 1;
  }
  const double* next = weights.data();
  for (const NDArray& output : y) {
    const auto count = static_cast<std::size_t>(output.size() * (is_complex(output.dtype()) ? 2 : 1));
    upstream.push_back(from_reals({std::exchange(next, next + count), count}, output.shape(), output.dtype()));
  }
  weights = end_to_end(upstream);
}

Arrays Subject::fresh_inputs(int except) const {
  Arrays inputs;
  for (const NDArray& x : problem.inputs) inputs.push_back(std::ssize(inputs) == except ? NDArray() : x.copy());
  return inputs;
}

std::vector<double> Subject::evaluate() const { return end_to_end(call(caller, problem.function, fresh_inputs())); }

std::vector<double> Subject::evaluate(const Variable& variable, std::span<const double> values) const {
  Arrays inputs = fresh_inputs(variable.input);
  const NDArray& original = problem.inputs[variable.input];
  inputs[variable.input] = from_reals(values, original.shape(), original.dtype());
  return end_to_end(call(caller, problem.function, inputs));
}

// A gradient is linear in its upstream gradient, so scaling that and scaling back changes only how it rounds.
double Subject::tape_round_off(const Variable& variable, std::int64_t entry) const {
  if (tape_round_off_.empty()) {
    for (const Variable& each : variables) tape_round_off_.emplace_back(each.gradient.size());
    for (const double factor : {0.61, 0.77, 1.13, 1.39}) {
      Arrays scaled;
      for (const NDArray& u : upstream) scaled.push_back(u * factor);
      const Arrays found = gradients(scaled);
      for (std::size_t i = 0; i < variables.size(); ++i) {
        const std::vector<double> other = reals_of(found[i]);
        for (std::size_t j = 0; j < other.size(); ++j) {
          tape_round_off_[i][j] =
              std::max(tape_round_off_[i][j], std::abs(other[j] / factor - variables[i].gradient[j]));
        }
      }
    }
  }
  return tape_round_off_[&variable - variables.data()][entry];
}

Arrays Subject::gradients(const Arrays& other_upstream) const {
  const Problem derived = gradient_problem(problem, other_upstream);
  return derived.function(derived.inputs);
}

}  // namespace ndtape::detail
