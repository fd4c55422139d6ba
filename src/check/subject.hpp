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

using Reals = std::vector<double>;

/// A function and the point at which to check it.
struct Problem {
  std::string_view caller() const { return jacobian ? "check_derivative" : "check_gradients"; }

  /// It may write to its arguments.
  std::function<Arrays(const Arrays&)> function;
  /// The user's own Jacobian, row by row, to check in place of the tape's. It is told the outputs.
  std::function<Reals(const Arrays& inputs, const Arrays& outputs)> jacobian;
  Arrays inputs;
  /// For each input, what a report calls it, and its mask or an undefined array.
  std::vector<std::string> names;
  Arrays masks;
  /// As in `CheckOptions`.
  double noise = 0;
};

/// The problem whose function gives this one's gradients. Its inputs are this one's and then the upstream gradients.
Problem gradient_problem(const Problem& problem, const Arrays& upstream);

/// The elements in C order as doubles, a complex one as two.
Reals reals_of(const NDArray& x);
NDArray from_reals(std::span<const double> reals, const Shape& shape, DType dtype);

Arrays inexact_only(Arrays arrays);
/// The reals of the floating and complex arrays, one after the other.
Reals end_to_end(const Arrays& arrays);
/// The reverse: copies of `like`, with these values in the floating and complex ones.
Arrays with_reals(const Arrays& like, std::span<const double> reals);

/// The largest magnitude that is finite, or 0.
double largest_finite(std::span<const double> values);

/// The nearest number that a floating or complex dtype can hold.
double representable(double value, DType dtype);

/// Random signs, and sizes from 0.5 to 1.5.
Reals draw_signed(std::int64_t count, random::Generator& generator);

/// Runs `work`, and says whether it ended without one of the exceptions by which a function marks the edge of its
/// domain.
bool stays_in_domain(FunctionRef<void()> work);

/// How a subject's outputs are weighted. By default it is at random.
struct OutputWeights {
  /// A single real output gets the weight 1, so that the numbers are the user's own.
  bool plain_scalar = false;
  /// One weight for each real of the outputs.
  Reals given = {};
};

/// A problem as one real function of real numbers: the sum of the outputs, each times its upstream gradient.
class Subject {
 public:
  /// A floating or complex input, as a range of the entries of `point`.
  struct Variable {
    int input;
    std::int64_t begin, end;
    /// The largest finite magnitude in its gradient.
    double scale = 0;
  };

  /// Runs the function and its backward pass. An Error from the backward pass is kept in `backward_error`.
  Subject(Problem given, random::Generator& generator, const OutputWeights& weighting = {});

  /// The floating and complex outputs, end to end.
  Reals evaluate(std::span<const double> at) const;
  /// Whether another call gives the same outputs, but for round-off and the stated noise.
  bool repeats() const;
  /// The gradient that is being checked, at another point or for other weights.
  Reals gradient_at(std::span<const double> at, std::span<const double> other_weights) const;
  /// How far the checked value of an entry moves with rounding. It costs a few backward passes on first use.
  double tape_round_off(std::int64_t entry);
  /// Fills `jacobian` from the tape, with a backward pass for each output.
  void take_jacobian();

  const Variable& variable_of(std::int64_t entry) const;
  /// The entries of a variable that its mask picks.
  std::vector<std::int64_t> picked(const Variable& variable) const;
  /// What each entry's moves are in proportion to, so that small and large ones both stay in their own range.
  /// None is below the fraction `least` of their mean.
  Reals typical_sizes(std::span<const std::int64_t> entries, double least = 0.1) const;
  /// How far an output may be off for other reasons than its last rounding.
  double noise_of(std::size_t output) const;
  double stated_noise_of(std::size_t output) const;

  Problem problem;
  std::vector<Variable> variables;
  /// All the variables end to end, and the gradient that is being checked.
  Reals point, gradient;
  /// Where it is not empty, each of its entries is judged by itself. It has a row for each output.
  Reals jacobian;
  /// Where it is set, it claims the slope along a direction in place of `gradient`.
  std::function<double(const Reals& direction)> forward_slope;
  /// One for each floating or complex output.
  Arrays upstream;
  /// The outputs and their upstream gradients end to end. An output that is not finite has the weight 0.
  Reals outputs, weights;
  std::int64_t non_finite_outputs = 0;
  /// For each output, the noise that the check has come upon so far; empty for none.
  Reals found_noise;

  /// The coarsest rounding, and the largest magnitude, on the way from the variables to the outputs.
  double epsilon = 0;
  double magnitude = 0;
  /// The dtype of that rounding where it is coarser than the inputs', and the first op to make it, where that is known.
  std::optional<DType> rounded_to;
  std::string rounded_by;
  /// The elements that one call reads and writes.
  double work = 0;
  /// The first op that drew random numbers, if any did.
  std::string random_op;
  bool calls_custom_ops = false;
  std::optional<Error> backward_error;

 private:
  void take_outputs(const Arrays& y, random::Generator& generator, const OutputWeights& weighting);
  void take_gradient(Reals found);
  bool hides_float32() const;

  Reals tape_round_off_;
};

}  // namespace ndtape::detail
