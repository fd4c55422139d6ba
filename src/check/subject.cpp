#include "check/subject.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <stdexcept>

#include "ndtape/autodiff/arguments.hpp"
#include "ndtape/dispatch/interceptor.hpp"
#include "ndtape/dispatch/op_def.hpp"
#include "ndtape/ops/arithmetic.hpp"
#include "runtime/copy.hpp"
#include "runtime/visit_dtype.hpp"

namespace ndtape::detail {
namespace {

/// An op costs as much as this many elements before it does anything.
constexpr double work_of_a_call = 200;

RawArray over_reals(const double* reals, const Shape& shape, DType like) {
  return {{shape, contiguous_strides(shape)},
          const_cast<double*>(reals),
          element_count(shape),
          is_complex(like) ? DType::complex128 : DType::float64};
}

std::int64_t count_reals(const NDArray& x) { return x.size() * (is_complex(x.dtype()) ? 2 : 1); }

void append_reals(Reals& reals, const NDArray& x) {
  const std::size_t start = reals.size();
  reals.resize(start + static_cast<std::size_t>(count_reals(x)));
  convert_elements(over_reals(reals.data() + start, x.shape(), x.dtype()), raw(x));
}

void note_dtype(Subject& subject, DType dtype, std::string_view op) {
  if (epsilon(dtype) <= subject.epsilon) return;
  subject.epsilon = epsilon(dtype);
  subject.rounded_to = real_dtype(dtype);
  subject.rounded_by = op;
}

/// Measures one call of the function.
class Meter final : public Interceptor {
 public:
  explicit Meter(Subject& subject) : subject_(subject) { attach(); }

  void ran(const Call& call) override {
    if (call.op.form == OpDef::Form::view || call.op.form == OpDef::Form::composite) return;
    if (subject_.random_op.empty() && call.op.traits.random) subject_.random_op = call.op.name;
    subject_.calls_custom_ops |= call.op.form == OpDef::Form::custom;
    subject_.work += work_of_a_call;
    bool followed = false;
    for (int i = 0; i < call.inputs.size(); ++i) {
      subject_.work += static_cast<double>(call.inputs[i].size());
      followed = followed || is_followed(call.inputs[i]);
    }
    for (const NDArray& output : call.outputs) {
      subject_.work += static_cast<double>(output.size());
      if (!followed || !is_inexact(output.dtype())) continue;
      note_dtype(subject_, output.dtype(), call.op.name);
      subject_.magnitude = std::max(subject_.magnitude, largest_finite(reals_of(output)));
    }
  }

 private:
  Subject& subject_;
};

/// The rows' weighted sum. A row of weight 0 is left out, finite or not.
Reals weighted_rows(const Reals& matrix, std::span<const double> weights, std::size_t columns) {
  Reals sum(columns);
  for (std::size_t i = 0; i < weights.size(); ++i) {
    for (std::size_t j = 0; weights[i] != 0 && j < columns; ++j) sum[j] += weights[i] * matrix[i * columns + j];
  }
  return sum;
}

}  // namespace

Reals reals_of(const NDArray& x) {
  Reals reals;
  append_reals(reals, x);
  return reals;
}

NDArray from_reals(std::span<const double> reals, const Shape& shape, DType dtype) {
  NDArray x = allocate(shape, dtype);
  convert_elements(raw(x), over_reals(reals.data(), shape, dtype));
  return x;
}

Arrays inexact_only(Arrays arrays) {
  std::erase_if(arrays, [](const NDArray& x) { return !is_inexact(x.dtype()); });
  return arrays;
}

Reals end_to_end(const Arrays& arrays) {
  Reals reals;
  for (const NDArray& x : arrays) {
    if (is_inexact(x.dtype())) append_reals(reals, x);
  }
  return reals;
}

Arrays with_reals(const Arrays& like, std::span<const double> reals) {
  Arrays arrays;
  for (const NDArray& x : like) {
    arrays.push_back(is_inexact(x.dtype()) ? from_reals(reals, x.shape(), x.dtype()) : x.copy());
    if (is_inexact(x.dtype())) reals = reals.subspan(static_cast<std::size_t>(count_reals(x)));
  }
  return arrays;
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

Reals draw_signed(std::int64_t count, random::Generator& generator) {
  Reals values = reals_of(generator.uniform({count}, {.low = -1, .high = 1, .dtype = DType::float64}));
  for (double& value : values) value += std::copysign(0.5, value);
  return values;
}

bool stays_in_domain(FunctionRef<void()> work) {
  try {
    work();
    return true;
  } catch (const std::runtime_error&) {
    return false;
  } catch (const std::logic_error&) {
    return false;
  }
}

Problem gradient_problem(const Problem& problem, const Arrays& upstream) {
  Problem derived = problem;
  for (std::size_t i = 0; i < upstream.size(); ++i) {
    derived.inputs.push_back(upstream[i]);
    derived.names.push_back(upstream.size() == 1 ? "the upstream gradient" : fmt::format("upstream gradient {}", i));
    derived.masks.emplace_back();
  }
  derived.function = [f = problem.function, count = std::ssize(problem.inputs),
                      caller = problem.caller()](const Arrays& both) {
    Tape tape;
    const Arguments x(caller, {both.begin(), both.begin() + count}, tape);
    return tape.gradients(inexact_only(call(caller, f, x.all())), x.watched(), {both.begin() + count, both.end()});
  };
  return derived;
}

Subject::Subject(Problem given, random::Generator& generator, const OutputWeights& weighting)
    : problem(std::move(given)), point(end_to_end(problem.inputs)) {
  for (int i = 0; i < std::ssize(problem.inputs); ++i) {
    const NDArray& x = problem.inputs[i];
    if (!is_inexact(x.dtype())) continue;
    const std::int64_t begin = variables.empty() ? 0 : variables.back().end;
    variables.push_back({i, begin, begin + count_reals(x)});
    epsilon = std::max(epsilon, detail::epsilon(x.dtype()));
  }
  if (problem.jacobian) {
    const Arrays y = call(problem.caller(), problem.function, with_reals(problem.inputs, point));
    take_outputs(y, generator, weighting);
    jacobian = problem.jacobian(with_reals(problem.inputs, point), y);
    // Along a direction, rows in large units would drown the others.
    for (std::size_t i = 0; outputs.size() > 1 && i < outputs.size(); ++i) {
      const double size = largest_finite(std::span(jacobian).subspan(i * point.size(), point.size()));
      if (size > 1e-150) weights[i] /= size;
    }
    take_gradient(weighted_rows(jacobian, weights, point.size()));
    work *= 5;
  } else {
    Tape tape;
    const Arguments x(problem.caller(), problem.inputs, tape);
    Arrays y;
    {
      const Meter meter(*this);
      y = inexact_only(call(problem.caller(), problem.function, x.all()));
    }
    take_outputs(y, generator, weighting);
    try {
      take_gradient(end_to_end(tape.gradients(y, x.watched(), upstream)));
    } catch (const Error& error) {
      backward_error = error;
    }
  }
  if (hides_float32()) note_dtype(*this, DType::float32, "");
}

// Random signs and sizes expose a rule that ignores, misplaces or clips its upstream gradient.
void Subject::take_outputs(const Arrays& y, random::Generator& generator, const OutputWeights& weighting) {
  for (const NDArray& output : y) note_dtype(*this, output.dtype(), "");
  outputs = end_to_end(y);
  work += 2 * static_cast<double>(point.size() + outputs.size());
  weights = weighting.given.size() == outputs.size()        ? weighting.given
            : weighting.plain_scalar && outputs.size() == 1 ? Reals{1}
                                                            : draw_signed(std::ssize(outputs), generator);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (std::isfinite(outputs[i])) continue;
    weights[i] = 0;
    ++non_finite_outputs;
  }
  upstream = with_reals(y, weights);
  weights = end_to_end(upstream);
}

void Subject::take_gradient(Reals found) {
  gradient = std::move(found);
  for (Variable& variable : variables)
    variable.scale = largest_finite({gradient.begin() + variable.begin, gradient.begin() + variable.end});
}

// Code that computes in float behind an interface of doubles gives itself away by the bits of its results.
bool Subject::hides_float32() const {
  const auto fit_float = [](const Reals& values) {
    return std::ranges::all_of(values, [](double y) { return std::isnan(y) || representable(y, DType::float32) == y; });
  };
  const auto has_many_bits = [](double y) {
    int exponent = 0;
    const double bits = std::ldexp(std::frexp(y, &exponent), 12);
    return std::isfinite(y) && bits != std::floor(bits) && y != std::floor(y);
  };
  if (epsilon > 1e-10 || !fit_float(outputs) || std::ranges::none_of(outputs, has_many_bits)) return false;
  Reals nearby = point, moved;
  for (double& x : nearby) x *= 1 + 1e-3 / 3;
  return stays_in_domain([&] { moved = evaluate(nearby); }) && moved != outputs && fit_float(moved);
}

Reals Subject::evaluate(std::span<const double> at) const {
  return end_to_end(call(problem.caller(), problem.function, with_reals(problem.inputs, at)));
}

// Round-off may differ from call to call, as when threads sum in another order.
bool Subject::repeats() const {
  const Reals again = evaluate(point);
  if (again.size() != outputs.size()) return false;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const double a = outputs[i], b = again[i];
    if (a == b || (std::isnan(a) && std::isnan(b))) continue;
    if (!(std::abs(a - b) <= 16 * epsilon * std::abs(a) + 2 * stated_noise_of(i))) return false;
  }
  return true;
}

Reals Subject::gradient_at(std::span<const double> at, std::span<const double> other_weights) const {
  Problem moved = problem;
  moved.inputs = with_reals(problem.inputs, at);
  if (problem.jacobian) return weighted_rows(problem.jacobian(moved.inputs, upstream), other_weights, point.size());
  const Problem derived = gradient_problem(moved, with_reals(upstream, other_weights));
  return end_to_end(derived.function(derived.inputs));
}

// A gradient is linear in its upstream gradient, so scaling that and scaling back changes only how it rounds.
double Subject::tape_round_off(std::int64_t entry) {
  if (tape_round_off_.empty()) {
    tape_round_off_.resize(point.size());
    for (const double factor : {0.61, 0.77, 1.13, 1.39}) {
      Reals scaled = weights;
      for (double& weight : scaled) weight *= factor;
      const Reals other = gradient_at(point, scaled);
      for (std::size_t j = 0; j < other.size(); ++j)
        tape_round_off_[j] = std::max(tape_round_off_[j], std::abs(other[j] / factor - gradient[j]));
    }
  }
  return tape_round_off_[entry];
}

void Subject::take_jacobian() {
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    Reals unit(outputs.size());
    unit[i] = 1;
    const Reals row = gradient_at(point, unit);
    jacobian.insert(jacobian.end(), row.begin(), row.end());
  }
}

const Subject::Variable& Subject::variable_of(std::int64_t entry) const {
  return *std::ranges::upper_bound(variables, entry, {}, &Variable::end);
}

std::vector<std::int64_t> Subject::picked(const Variable& variable) const {
  const NDArray &input = problem.inputs[variable.input], &mask = problem.masks[variable.input];
  std::vector<std::int64_t> entries(static_cast<std::size_t>(variable.end - variable.begin));
  std::iota(entries.begin(), entries.end(), variable.begin);
  if (mask.defined()) {
    const std::vector<bool> picks = broadcast_to(mask, input.shape()).to_vector<bool>();
    const int parts = is_complex(input.dtype()) ? 2 : 1;
    std::erase_if(entries, [&](std::int64_t entry) { return !picks[(entry - variable.begin) / parts]; });
  }
  return entries;
}

Reals Subject::typical_sizes(std::span<const std::int64_t> entries, double least) const {
  double total = 0;
  for (const std::int64_t entry : entries) total += std::isfinite(point[entry]) ? std::abs(point[entry]) : 0;
  const double floor = total > 0 ? least * total / static_cast<double>(entries.size()) : 1;
  Reals sizes;
  for (const std::int64_t entry : entries)
    sizes.push_back(std::isfinite(point[entry]) ? std::max(std::abs(point[entry]), floor) : 0);
  return sizes;
}

double Subject::stated_noise_of(std::size_t output) const {
  return problem.noise * std::max(std::abs(outputs[output]), 1.0);
}

double Subject::noise_of(std::size_t output) const {
  return std::max(stated_noise_of(output), found_noise.empty() ? 0 : found_noise[output]);
}

}  // namespace ndtape::detail
