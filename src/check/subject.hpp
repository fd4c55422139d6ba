#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ndtape/autodiff/callable.hpp"
#include "ndtape/ops/random.hpp"

namespace ndtape::detail {

/// A function and the point at which to check it.
struct Problem {
  /// It may write to its arguments.
  std::function<Arrays(const Arrays&)> function;
  Arrays inputs;
  /// For each input, what a report calls it, and its mask or an undefined array.
  std::vector<std::string> names;
  Arrays masks;
};

/// The problem whose function gives this one's gradients. Its inputs are this one's and then the upstream gradients.
Problem gradient_problem(const Problem& problem, const Arrays& upstream);

/// The elements in C order as doubles, a complex one as two.
std::vector<double> reals_of(const NDArray& x);
NDArray from_reals(std::span<const double> reals, const Shape& shape, DType dtype);

/// The largest magnitude that is finite, or 0.
double largest_finite(std::span<const double> values);

/// The nearest number that a floating or complex dtype can hold.
double representable(double value, DType dtype);

/// A problem as one real function of real numbers: the sum of the outputs, each times a random upstream gradient.
class Subject {
 public:
  /// A floating or complex input.
  struct Variable {
    int input;
    std::vector<double> values;
    /// From the tape.
    std::vector<double> gradient;
    /// The largest finite magnitude in `gradient`.
    double scale = 0;
  };

  /// Runs the function and its backward pass. An Error from the backward pass is kept in `backward_error`.
  Subject(Problem given, random::Generator& generator);

  /// The floating and complex outputs, end to end, with other values for one variable.
  std::vector<double> evaluate(const Variable& variable, std::span<const double> values) const;
  std::vector<double> evaluate() const;
  /// The tape's gradient of each variable for other upstream gradients.
  Arrays gradients(const Arrays& other_upstream) const;
  /// How far the tape's own value for an entry moves with rounding. It costs a few backward passes on first use.
  double tape_round_off(const Variable& variable, std::int64_t entry) const;

  Problem problem;
  std::vector<Variable> variables;
  /// One for each floating or complex output.
  Arrays upstream;
  /// The outputs and their upstream gradients end to end. An output that is not finite has the weight 0.
  std::vector<double> outputs, weights;
  std::int64_t non_finite_outputs = 0;

  /// The coarsest rounding, and the largest magnitude, on the way from the variables to the outputs.
  double epsilon = 0;
  double magnitude = 0;
  /// The elements that one call reads and writes.
  double work = 0;
  /// The first op that drew random numbers, if any did.
  std::string random_op;
  std::optional<Error> backward_error;

 private:
  Arrays fresh_inputs(int except = -1) const;
  void draw_upstream(const Arrays& y, random::Generator& generator);

  mutable std::vector<std::vector<double>> tape_round_off_;
};

}  // namespace ndtape::detail
