#include "support/samples.hpp"

#include <algorithm>
#include <cmath>
#include <complex>
#include <set>

#include "ndtape/dispatch/op_def.hpp"
#include "ndtape/ops/ops.hpp"
#include "support/arrays.hpp"

namespace ndtape::test {
namespace {

using Complex = std::complex<double>;

bool part_matches(double found, double expected, double tolerance, bool signed_zero) {
  if (std::isnan(expected)) return std::isnan(found);
  if (std::isinf(expected)) return found == expected;
  if (signed_zero && expected == 0 && found == 0) return std::signbit(found) == std::signbit(expected);
  return std::abs(found - expected) <= tolerance;
}

/// A few units in the last place: of each element in a special sample, and otherwise of 1 at least, as terms cancel.
testing::AssertionResult matches(const NDArray& found, const NDArray& expected, const Sample& sample) {
  if (ArraySpec(found) != ArraySpec(expected)) {
    return testing::AssertionFailure() << found.dtype() << found.shape() << " is not " << expected.dtype()
                                       << expected.shape();
  }
  const DType dtype = found.dtype();
  if (!detail::is_inexact(dtype)) {
    const auto a = found.to_vector<std::int64_t>(), b = expected.to_vector<std::int64_t>();
    if (a == b) return testing::AssertionSuccess();
    return testing::AssertionFailure() << testing::PrintToString(a) << " is not " << testing::PrintToString(b);
  }
  const auto a = found.to_vector<Complex>(), b = expected.to_vector<Complex>();
  const double relative = sample.exact ? 0 : detail::epsilon(dtype) * (detail::is_half(dtype) ? 2 : sample.epsilons);
  const bool signed_zero = !sample.either_zero && (sample.exact || (sample.special && !is_complex(dtype)));
  const auto finite = [](double part) { return std::isfinite(part) ? std::abs(part) : 0; };
  std::string faults;
  for (std::size_t i = 0; i < a.size(); ++i) {
    const double tolerance = relative * std::max({finite(b[i].real()), finite(b[i].imag()), sample.special ? 0. : 1.});
    if (!part_matches(a[i].real(), b[i].real(), tolerance, signed_zero) ||
        !part_matches(a[i].imag(), b[i].imag(), tolerance, signed_zero)) {
      faults += fmt::format(" element {} is {}, not {};", i, Scalar(a[i]), Scalar(b[i]));
    }
  }
  return faults.empty() ? testing::AssertionSuccess() : testing::AssertionFailure() << faults;
}

/// Holds `run(sample)` against every sample's outputs, on both backends.
void expect_outputs(const std::function<std::vector<NDArray>(const Sample&)>& run) {
  for (const Backend backend : {Backend::reference, Backend::cpu}) {
    const BackendScope scope(backend);
    for (const Sample& sample : samples()) {
      SCOPED_TRACE(sample.label + (backend == Backend::cpu ? " on cpu" : " on reference"));
      std::vector<NDArray> outputs;
      EXPECT_EQ(error_of([&] { outputs = run(sample); }), "no error");
      EXPECT_EQ(outputs.size(), sample.outputs.size());
      for (std::size_t i = 0; i < std::min(outputs.size(), sample.outputs.size()); ++i) {
        EXPECT_TRUE(matches(outputs[i], sample.outputs[i], sample));
      }
    }
  }
}

/// The same elements in Fortran order, backwards and with gaps.
NDArray scattered(const NDArray& x) {
  const NDArray room = zeros(detail::joined({2}, x.shape()), x.dtype(), Order::f);
  return flip(room(1)).assign(x);
}

std::vector<NDArray> each(std::vector<NDArray> arrays, const std::function<NDArray(const NDArray&)>& change) {
  for (NDArray& x : arrays) x = change(x);
  return arrays;
}

TEST(OpSamples, CoverEveryBuiltInOp) {
  std::set<std::string_view> covered;
  for (const Sample& sample : samples()) {
    if (!sample.special) covered.insert(sample.op);
  }
  for (const Op& op : list_ops()) {
    EXPECT_TRUE(definition_of(op).custom != nullptr || covered.contains(op.name()))
        << op.name() << " needs a row in scripts/op_samples/";
  }
}

TEST(OpSamples, GiveEveryOpWithARuleAGradientThatIsNotZero) {
  std::set<std::string_view> covered;
  for (const Sample& sample : samples()) {
    for (const NDArray& gradient : sample.gradients) {
      if (gradient.defined() && any(gradient).item<bool>()) covered.insert(sample.op);
    }
  }
  for (const Op& op : list_ops()) {
    const detail::OpDef& definition = definition_of(op);
    EXPECT_TRUE(definition.custom != nullptr || definition.gradients == nullptr || covered.contains(op.name()))
        << op.name();
  }
}

TEST(OpSamples, GiveTheExpectedOutputs) {
  expect_outputs([](const Sample& s) { return find_op(s.op).run(s.inputs, s.attrs); });
}

TEST(OpSamples, GiveTheSameFromScatteredInputsIntoScatteredOutputs) {
  expect_outputs([](const Sample& s) {
    auto outputs = each(s.outputs, [](const NDArray& y) { return scattered(full_like(y, 111)); });
    find_op(s.op).run_into(outputs, each(s.inputs, scattered), s.attrs);
    return outputs;
  });
}

TEST(OpSamples, RedrawnInputsKeepTheirShapesAndStayInTheDomain) {
  random::Generator generator(1);
  for (const Sample& sample : samples()) {
    if (sample.special) continue;
    const std::vector<NDArray> inputs = sample.redraw(generator);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      ASSERT_TRUE(ArraySpec(inputs[i]) == ArraySpec(sample.inputs[i])) << sample.label;
      const bool drawn = detail::is_inexact(inputs[i].dtype()) && inputs[i].size() > 0;
      EXPECT_NE(array_equal(inputs[i], sample.inputs[i]), drawn) << sample.label;
    }
    for (const NDArray& y : find_op(sample.op).run(inputs, sample.attrs)) {
      EXPECT_TRUE(all(isfinite(y)).item<bool>()) << sample.label;
    }
  }
}

void expect_inferred(const Sample& sample, const std::vector<ArraySpec>& inputs, bool in_full) {
  std::vector<ArraySpec> specs;
  ASSERT_EQ(error_of([&] { specs = find_op(sample.op).infer(inputs, sample.attrs); }), "no error");
  ASSERT_EQ(specs.size(), sample.outputs.size());
  for (std::size_t i = 0; i < specs.size(); ++i) {
    const Shape& shape = sample.outputs[i].shape();
    EXPECT_EQ(specs[i].dtype, sample.outputs[i].dtype());
    EXPECT_TRUE(in_full ? specs[i].shape == shape : detail::shapes_agree(specs[i].shape, shape))
        << specs[i].shape << " for " << shape;
  }
}

TEST(OpSamples, HaveTheInferredShapesAndDtypes) {
  for (const Sample& sample : samples()) {
    SCOPED_TRACE(sample.label);
    const bool sized_by_data = sample.sized_by_data || sample.op == "argwhere" || sample.op.ends_with("_by");
    expect_inferred(sample, {sample.inputs.begin(), sample.inputs.end()}, !sized_by_data);
  }
}

TEST(OpSamples, AgreeWithWhatIsInferredFromUnknownSizesAndRanks) {
  for (const Sample& sample : samples()) {
    const std::vector<ArraySpec> known(sample.inputs.begin(), sample.inputs.end());
    std::vector<ArraySpec> only_ranks = known;
    for (std::size_t i = 0; i < known.size(); ++i) {
      for (int axis = -1; axis < known[i].shape.rank(); ++axis) {
        std::vector<ArraySpec> inputs = known;
        if (axis < 0) {
          inputs[i].shape = Shape::unknown();
        } else {
          inputs[i].shape[axis] = only_ranks[i].shape[axis] = -1;
        }
        SCOPED_TRACE(fmt::format("{} with input {} as {}", sample.label, i, inputs[i].shape));
        expect_inferred(sample, inputs, false);
      }
    }
    SCOPED_TRACE(sample.label + " with no size known");
    expect_inferred(sample, only_ranks, false);
  }
}

}  // namespace
}  // namespace ndtape::test
