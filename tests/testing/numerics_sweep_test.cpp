// Every op on inputs that break plain formulas. They are derived from its samples, so a new op is covered as it comes.

#include <limits>
#include <set>

#include "ndtape/dispatch/op_def.hpp"
#include "ndtape/testing.hpp"
#include "support/samples.hpp"
#include "testing/precision.hpp"

namespace ndtape::test {
namespace {

using detail::is_inexact;

constexpr double infinity = std::numeric_limits<double>::infinity();

// The only ops that are excused from anything, each list with its reason.
using Names = std::set<std::string>;

/// float64 is no oracle: the step to the next number, and the sum from which on a root is stored, are the dtype's own.
const Names depend_on_the_dtype{"nextafter", "squares_step"};

/// The gradients of these steps are second derivatives, with more factors than any order keeps in range, or with terms
/// that cancel once a softmax saturates. They are spared large and tiny inputs.
const Names second_derivatives{"chain_divide", "chain_ratio", "pow_step", "softmax_loss_gradient"};

/// These are functions of sums of products of their inputs, which float32 cannot hold when both factors are 1e20. Where
/// a softmax of such sums saturates on many tied keys, the terms of the gradient cancel.
const Names follow_a_matrix_product{"attend", "attend_gradient",  "attention",  "gru", "kl_divergence",
                                    "lstm",   "random_attention", "relu_layer", "rnn"};

/// The gradient of a weight is the square that it weighs, which is out of range at 1e±20.
const Names weigh_squares{"mse_loss"};

/// The gradient of one factor of a sum of products is the upstream gradient times the other factor, and there 0 times
/// NaN is NaN. Only element-wise steps are defined to give 0.
const Names sum_products{"cov",
                         "matrix_power",
                         "attend",
                         "attend_gradient",
                         "attention",
                         "conv",
                         "conv_transpose",
                         "convolve",
                         "convolve_transposed",
                         "convolve_weights",
                         "cumprod_gradient",
                         "einsum",
                         "gru",
                         "linear",
                         "packed_linear",
                         "linear_scan",
                         "lstm",
                         "matmul",
                         "mix_cells",
                         "random_attention",
                         "relu_layer",
                         "rnn",
                         "solve_triangular",
                         "tensordot"};

std::vector<std::string> op_names() {
  std::vector<std::string> names;
  for (const Op& op : list_ops()) names.emplace_back(op.name());
  return names;
}

Arrays scaled(Arrays inputs, double scale, std::optional<std::size_t> only = none) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (is_inexact(inputs[i].dtype()) && only.value_or(i) == i) inputs[i] = inputs[i] * scale;
  }
  return inputs;
}

std::string shapes_of(const Arrays& arrays) {
  std::string text;
  for (const NDArray& x : arrays) text += to_string(x.shape());
  return text;
}

/// The first order, up to `order`, at which a derivative of `f` is not 0, or else 0. Each is taken
/// of the sum of the last.
int first_order_that_is_not_zero(const std::function<NDArray()>& f, const Arrays& sources, int order) {
  int failed = 0;
  const std::function<NDArray(int)> derivative = [&](int n) {
    if (n == 0) return f();
    Tape tape;
    tape.watch(sources);
    NDArray total = scalar(0.0);
    for (const NDArray& gradient : tape.gradient(derivative(n - 1), sources)) {
      if (failed == 0 && any(gradient != 0).item<bool>()) failed = n;
      total = total + sum(real(gradient) + imag(gradient));
    }
    return total;
  };
  derivative(order);
  return failed;
}

class NumericsSweep : public ::testing::TestWithParam<std::string> {
 protected:
  /// One sample for each choice of attributes and dtypes, among those that compute with float64 or complex128.
  std::vector<const Sample*> rows(bool with_complex) const {
    std::vector<const Sample*> found;
    std::set<std::string> seen;
    for (const Sample& sample : samples()) {
      if (sample.op != GetParam() || sample.special || sample.kinked) continue;
      std::string kind = fmt::format("{}", sample.attrs);
      bool varies = false, fits = true;
      for (const NDArray& x : sample.inputs) {
        kind += to_string(x.dtype());
        varies |= is_inexact(x.dtype()) && x.size() > 0;
        fits &=
            !is_inexact(x.dtype()) || x.dtype() == DType::float64 || (with_complex && x.dtype() == DType::complex128);
      }
      if (varies && fits && seen.insert(kind).second) found.push_back(&sample);
    }
    return found;
  }

  /// The first order of derivative that the op spoils from within a discarded branch, or 0. Singular functions stand
  /// before and after it, so infinite slopes reach its rules from both sides.
  int spoiled_order(const Sample& sample, const Arrays& inputs, int order) const {
    const NDArray zero = scalar(0.0);
    Arrays sources{zero}, own;
    for (const NDArray& x : inputs) {
      own.push_back(x.copy());
      if (is_inexact(x.dtype())) sources.push_back(own.back());
    }
    const auto f = [&] {
      Arrays shifted = own;
      for (NDArray& x : shifted) x = is_inexact(x.dtype()) ? x + sqrt(zero) : x;
      NDArray total = scalar(0.0);
      for (const NDArray& y : op.run(shifted, sample.attrs)) {
        if (is_inexact(y.dtype())) total = total + sum(square(where(false, abs(y + log(y * zero)), 0)));
      }
      return total;
    };
    return first_order_that_is_not_zero(f, sources, order);
  }

  const Op& op = find_op(GetParam());
};

TEST_P(NumericsSweep, HalfTypesRoundOnceOnLongAndLargeInputs) {
  if (depend_on_the_dtype.contains(GetParam())) return;
  for (const Sample* sample : rows(false)) {
    // bfloat16 stops counting at 256, and the square of 256 is beyond float16.
    std::vector<Arrays> variants = lengthened(op, sample->attrs, sample->inputs, 520);
    variants.push_back(sample->inputs);
    for (const Arrays& variant : variants) {
      for (const double scale : {1, 256}) {
        if (scale > 1 && second_derivatives.contains(GetParam())) continue;
        if (scale > 1 && &variant != &variants.back() && follow_a_matrix_product.contains(GetParam())) continue;
        const Arrays inputs = rounded_to(rounded_to(scaled(variant, scale), DType::bfloat16), DType::float16);
        ASSERT_EQ(loss_of_precision({op, sample->attrs, inputs}, {DType::bfloat16, DType::float16}).value_or(""), "")
            << sample->label << " as " << shapes_of(inputs) << " times " << scale;
      }
    }
  }
}

TEST_P(NumericsSweep, Float32GivesWhatFitsOnScaledInputs) {
  if (depend_on_the_dtype.contains(GetParam())) return;
  struct Scales {
    double inputs, upstream;
  };
  std::vector<Scales> trials{{1e20, 1}, {1e-20, 1}};
  if (definition_of(op).elementwise) {
    // A slope may be out of range where its product with the upstream gradient is not.
    trials.insert(trials.end(), {{1e20, 1e20}, {1e-20, 1e-20}});
    if (second_derivatives.contains(GetParam())) trials.clear();
    // The tails of functions that saturate.
    trials.push_back({8, 1});
  }
  for (const Sample* sample : rows(true)) {
    if (weigh_squares.contains(GetParam()) && sample->attrs.find("has_weights") != nullptr) continue;
    std::vector<std::optional<std::size_t>> choices{none};
    for (std::size_t i = 0; i < sample->inputs.size() && sample->inputs.size() > 1; ++i) {
      if (is_inexact(sample->inputs[i].dtype())) choices.emplace_back(i);
    }
    for (const std::optional<std::size_t> only : choices) {
      for (const auto [scale, upstream] : trials) {
        if (scale == 1e20 && !only && follow_a_matrix_product.contains(GetParam())) continue;
        const Arrays inputs = rounded_to(scaled(sample->inputs, scale, only), DType::float32);
        EXPECT_EQ(loss_of_precision({op, sample->attrs, inputs, upstream}, {DType::float32}).value_or(""), "")
            << fmt::format("{} with {} times {} and upstream gradients of {}", sample->label,
                           only ? fmt::format("input {}", *only) : "all inputs", scale, upstream);
      }
    }
  }
}

TEST_P(NumericsSweep, ADiscardedBranchAddsNothingAtAnyOrder) {
  for (const Sample* sample : rows(true)) {
    ASSERT_EQ(spoiled_order(*sample, sample->inputs, 3), 0) << sample->label;
    if (definition_of(op).elementwise) {
      // Each input has an axis of its own, so every combination occurs.
      Arrays edges = sample->inputs;
      for (int i = 0; i < std::ssize(edges); ++i) {
        Shape shape = Shape::filled(i + 1, 1);
        shape[0] = -1;
        const NDArray values = array({0.0, 1.0, -1.0, -2.5, 709.5, -1e300, 1e-310, infinity, -infinity, infinity * 0});
        edges[i] = reshape(is_inexact(edges[i].dtype()) ? values.astype(edges[i].dtype()) : flatten(edges[i]), shape);
      }
      ASSERT_EQ(spoiled_order(*sample, edges, 3), 0) << sample->label << " on edge values";
      continue;
    }
    for (const double value : {0.0, -infinity, infinity * 0}) {
      if (value != 0 && sum_products.contains(GetParam())) continue;
      Arrays filled = sample->inputs;
      for (NDArray& x : filled) x = is_inexact(x.dtype()) ? full_like(x, value) : x;
      try {
        ASSERT_EQ(spoiled_order(*sample, filled, 2), 0) << sample->label << " filled with " << value;
      } catch (const Error&) {
        // Such values are outside the domain of some ops, such as solvers.
        continue;
      }
    }
  }
}

TEST(NumericsSweepExemptions, NameOpsThatExist) {
  for (const Names* names :
       {&depend_on_the_dtype, &second_derivatives, &follow_a_matrix_product, &weigh_squares, &sum_products}) {
    EXPECT_THAT(op_names(), ::testing::IsSupersetOf(*names));
  }
}

INSTANTIATE_TEST_SUITE_P(Ops, NumericsSweep, ::testing::ValuesIn(op_names()),
                         [](const auto& which) { return which.param; });

}  // namespace
}  // namespace ndtape::test
