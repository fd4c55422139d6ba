// Functions that defeat a fixed step or a fixed tolerance. Each must pass with its true gradient, and where the table
// says so, fail with one that is 1% too large.

#include <cmath>
#include <functional>
#include <string>

#include "ndtape/ndtape.hpp"
#include "support/arrays.hpp"
#include "support/seeds.hpp"

namespace ndtape::test {
namespace {

using Arg = const NDArray&;

NDArray noise(const Shape& shape) { return random::normal(shape, DType::float64); }

struct Case {
  std::string name;
  std::function<NDArray(Arg)> f;
  std::function<NDArray()> input = [] { return noise({6}); };
  bool resolves_one_percent = true;
};

/// sin in float precision behind an interface of doubles, so that no dtype gives its rounding away.
NDArray hidden_float_sin(Arg x) {
  return custom_op(
      "hidden_float_sin", [](Arg v) { return sin(v.astype(DType::float32)).astype(DType::float64); },
      [](Arg g, Arg, Arg v) { return g * cos(v); })(x);
}

/// A kernel that takes only float32, so that the check cannot widen the function around it.
const CustomOp relu32 = custom_op(
    "relu32", [](Arg x) { return relu(x); }, [](Arg g, Arg, Arg x) { return g * (x > 0); },
    {.dtypes = {DType::float32}});

/// (1 − cos t) / t², which loses half of its digits at small angles, with the slope from its series.
const CustomOp versine_ratio = custom_op(
    "versine_ratio", [](Arg t) { return (1 - cos(t)) / (t * t); },
    [](Arg g, Arg, Arg t) { return g * (pow(t, 3) / 180 - t / 12); });

std::function<NDArray()> between(double low, double high) {
  return [=] { return random::uniform({6}, DType::float64) * (high - low) + low; };
}

std::function<NDArray()> at(const std::vector<double>& values) {
  return [values] { return array(values); };
}

const std::vector<Case> cases = {
    {"HugeVariance", [](Arg x) { return mean(square(500 - var(x * 2, 0, {.correction = 1}))); },
     [] {
       return noise({3, 4, 5}) * 1000;
     }},
    {"TinyInputs", [](Arg x) { return log(x) + 1e-6 / x; }, at({1e-6, 3e-6, 2e-7})},
    {"MinuteInputs", [](Arg x) { return log(x); }, at({1e-30, 2e-200})},
    {"HugeInputs", [](Arg x) { return x * x; }, at({1e9, -3e11, 1e100})},
    {"HugeInputsOfAFastFunction", [](Arg x) { return sin(x); }, [] { return noise({6}) + 1e6; }},
    {"MixedScales", [](Arg x) { return sqrt(x); }, [] { return exp(noise({8}) * 10); }},
    {"TinyOutputs", [](Arg x) { return sin(x) * 1e-30; }},
    {"LargeOffset", [](Arg x) { return sum(sin(x)) + 1e9; }},
    {"CancelledOffset", [](Arg x) { return (sin(x) + 1e9) - 1e9; }},
    {"CancelledOffsetBesideASmoothTerm", [](Arg x) { return (x + 1e9) - 1e9 + sin(x); }},
    {"CancellationToZero",
     [](Arg x) {
       return concat({(x(range(0, 3)) + 1e9) - 1e9 - x(range(0, 3)), x(range(3, 6))});
     }},
    {"AmplifiedRoundOff",
     [](Arg x) {
       return stack({(sum(softmax(x(range(0, 5)))) - 1) * 1e9, x(5)});
     }},
    {"ShiftInvariance", [](Arg x) { return log_softmax(x(range(0, 5)) + x(5)); }},
    {"VarianceAboutALargeMean", [](Arg x) { return var(x); }, [] { return noise({6}) + 1e9; }},
    {"FastOscillation", [](Arg x) { return sin(x * 1e5); }},
    {"FaintFastRipple", [](Arg x) { return x + sin(x * 1e5) * 1e-5; }},
    {"NarrowPeak", [](Arg x) { return exp(-square(x * 1e4)); }, [] { return noise({6}) * 1e-4; }},
    {"SteepStep", [](Arg x) { return tanh(x * 1e6); }, [] { return noise({6}) * 1e-6; }},
    {"Saturation", [](Arg x) { return tanh(x) + sigmoid(x * 2); }, at({0.5, 8, 15, 19, 25, -19, -400})},
    {"SaturatedSoftmax", [](Arg x) { return softmax(x * 20); },
     [] {
       return concat({noise({4}), array({3.0, 3.05})});
     }},
    {"NearOverflow", [](Arg x) { return exp(x); }, at({700, 709, -700})},
    {"NearAPole", [](Arg x) { return 1 / (x - 1) + tan(x); }, at({1 + 1e-8, 1 - 1e-5, 1.5707963})},
    {"NearADomainEdge", [](Arg x) { return sqrt(1 - x); }, at({0.5, 1 - 1e-7, 1 - 1e-11})},
    {"OnADomainEdge", [](Arg x) { return pow(x, 2.5) + x + asin(x) * 0.0; }, at({0, 0.5})},
    {"DomainMarkedByAnError", [](Arg x) { return min(x).item<double>() < 0 ? throw Error("f", "negative") : exp(x); },
     at({0, 1e-9, 1})},
    {"InfiniteSlope", [](Arg x) { return sqrt(x); }, at({0, 4})},
    {"Kinks", [](Arg x) { return relu(x) + abs(x) + sin(x); }, at({-1, 0, 2})},
    {"KinksInSeveralOutputs",
     [](Arg x) {
       return stack({relu(x), relu(-x), abs(x) * -3});
     },
     at({0, 0, 0, 0, 1})},
    {"NearKinks", [](Arg x) { return relu(x) + x; }, at({1e-3, -1e-7, 1e-12, -1e-300})},
    {"Ties",
     [](Arg x) {
       return stack({max(x), min(x), normmax(x)});
     },
     at({2, 2, 2, -1, 0.5})},
    {"NearTie", [](Arg x) { return max(x); }, at({1, 1 + 1e-7, 0})},
    {"ConeTip", [](Arg x) { return norm2(x(range(0, 3))) + x(3); }, at({0, 0, 0, 1})},
    {"Jumps", [](Arg x) { return floor(x) + sign(x) + x * x; }, at({0, 1, -2, 0.5, 1 - 1e-9})},
    {"Sawtooth", [](Arg x) { return remainder(x, 1e-4); }},
    {"StationaryPoints", [](Arg x) { return cos(x) + pow(x, 3) + pow(x, 4); }, at({0, 1e-9, 1})},
    {"SomeOutputsNotFinite", [](Arg x) { return log(x); }, at({-1, 0, 2})},
    {"ChaoticIteration",
     [](Arg x) {
       NDArray y = sigmoid(x);
       for (int i = 0; i < 25; ++i) y = y * (1 - y) * 3.9;
       return y;
     }},
    {"ReluNetwork",
     [](Arg x) {
       return mean(square(relu(matmul(relu(matmul(x, sin(counting({6, 200})))), cos(counting({200, 50}))))));
     }},
    {"Float32ReluNetwork",
     [](Arg x) {
       const NDArray w = sin(square(counting({24, 24}))).astype(DType::float32) * 0.4;
       return mean(square(relu32(matmul(relu32(matmul(x, w)), w))));
     },
     [] {
       return random::normal({1, 24}, DType::float32);
     }},
    {"SmallAngles", [](Arg t) { return (1 - cos(t)) / (t * t); }, between(1e-3, 1e-2)},
    {"SmallAnglesInsideAnOp", versine_ratio, between(1e-3, 1e-2)},
    {"CancellationInTheRule",
     custom_op(
         "sinc", [](Arg x) { return sin(x) / x; }, [](Arg g, Arg y, Arg x) { return g * (cos(x) - y) / x; }),
     between(2e-6, 1e-5)},
    {"NaiveExpm1", [](Arg t) { return (exp(t) - 1) / t; }, between(1e-5, 1e-4)},
    {"Float32Inside", [](Arg x) { return tanh(x.astype(DType::float32)).astype(DType::float64); }},
    {"Float32Hidden", hidden_float_sin},
    {"Float16Inside", [](Arg x) { return square(x.astype(DType::float16)); }, [] { return noise({6}); }, false},
    {"Complex", [](Arg z) { return exp(z) * conj(z) + abs(z); }, [] { return random::normal({4}, DType::complex128); }},
};

class HardCase : public ::testing::TestWithParam<std::size_t> {};

TEST_P(HardCase, PassesWhenRightAndFailsWhenSlightlyWrong) {
  const Case& hard = cases[GetParam()];
  const auto inflate = custom_op("inflate", positive, [](Arg g, Arg, Arg) { return g * 1.01; });
  for (std::uint64_t seed = 0; seed < 3 * seed_count(); ++seed) {
    random::seed(seed);
    const NDArray x = hard.input();
    const GradCheck right = check_gradients(hard.f, {x}, {.seed = seed});
    EXPECT_TRUE(right.ok()) << "false alarm at seed " << seed << '\n' << right;
    const GradCheck by_directions = check_gradients(hard.f, {x}, {.max_entries = 0, .seed = seed});
    EXPECT_THAT(to_string(by_directions), ::testing::Not(::testing::HasSubstr("wrong")))
        << "false alarm at seed " << seed;
    if (!hard.resolves_one_percent) continue;
    const GradCheck wrong = check_gradients([&](Arg v) { return hard.f(inflate(v)); }, {x}, {.seed = seed});
    EXPECT_EQ(wrong.culprit(), "inflate") << "missed at seed " << seed << '\n' << wrong;
  }
}

INSTANTIATE_TEST_SUITE_P(CheckGradients, HardCase, ::testing::Range(std::size_t{0}, cases.size()),
                         [](const auto& which) { return cases[which.param].name; });

}  // namespace
}  // namespace ndtape::test
