#include <cmath>
#include <functional>
#include <limits>
#include <numbers>

#include "ndtape/testing.hpp"
#include "support/arrays.hpp"
#include "support/profiles.hpp"

namespace ndtape::test {
namespace {

using ::testing::HasSubstr;
using Arrays = std::vector<NDArray>;
using Formula = std::function<NDArray(const Arrays&)>;

constexpr double infinity = std::numeric_limits<double>::infinity(), root_two = std::numbers::sqrt2;
const double root_two_over_pi = std::sqrt(2 / std::numbers::pi);

NDArray wave(const Shape& shape, double phase = 0) { return sin(counting(shape) * 1.7 + phase) * 2; }

NDArray in_dtype(const NDArray& x, DType dtype) { return is_floating(x.dtype()) ? x.astype(dtype) : x; }

void expect_near(const NDArray& found, const NDArray& expected, DType dtype) {
  EXPECT_EQ(found.dtype(), dtype);
  EXPECT_EQ(found.shape(), expected.shape());
  const double epsilons = detail::is_half(dtype) ? 2 : 32, size = 1 + normmax(expected).item<double>();
  EXPECT_THAT(found, AreNear(values(expected), epsilons * detail::epsilon(dtype) * size));
}

/// A formula as a graph on placeholders of unknown rank, whose result is "y".
struct Spelled {
  Spelled(Formula given, const Arrays& arrays, DType wanted = DType::float64)
      : formula(std::move(given)), dtype(wanted) {
    Arrays placeholders;
    for (const NDArray& x : arrays) {
      const NDArray fed = in_dtype(x, dtype);
      const std::string name = fmt::format("x{}", feeds.size());
      placeholders.push_back(graph.placeholder(name, Shape::unknown(), fed.dtype()));
      feeds.emplace(name, fed);
      exact.push_back(in_dtype(fed, DType::float64));
    }
    const NDArray y = graph.name("y", formula(placeholders));
    graph.name("loss", sum(sin(y)));
  }

  NDArray run() const { return graph["y"].eval(feeds); }

  /// Three runs are op by op, traced and planned. The formula itself, in float64, says what they must give.
  void expect(std::string_view op, std::int64_t calls) const {
    NDArray first;
    EXPECT_EQ(calls_of(op, [&] { first = run(); }), calls);
    expect_near(first, formula(exact), dtype);
    for (int i = 0; i < 2; ++i) EXPECT_THAT(run(), Are(values(first)));
    EXPECT_TRUE(graph.explain({"y"}, feeds).compiled);
  }

  void expect_gradients(std::string_view op, std::int64_t calls) const {
    NamedArrays found;
    EXPECT_EQ(calls_of(op, [&] { found = graph.gradients("loss", feeds); }), calls);
    for (std::size_t i = 0; i < exact.size(); ++i) {
      if (!is_floating(exact[i].dtype())) continue;
      const auto loss = [&](const NDArray& x) {
        Arrays arrays = exact;
        arrays[i] = x;
        return sum(sin(formula(arrays)));
      };
      expect_near(found.at(fmt::format("x{}", i)), grad(loss)(exact[i]), dtype);
    }
  }

  Formula formula;
  DType dtype;
  Graph graph;
  NamedArrays feeds;
  Arrays exact;
};

void expect_fused(std::string_view op, const Arrays& arrays, const std::vector<Formula>& formulas) {
  for (const Formula& formula : formulas) {
    for (const DType dtype : {DType::float64, DType::float32, DType::float16, DType::bfloat16}) {
      SCOPED_TRACE(fmt::format("formula {} of {} in {}", &formula - formulas.data(), op, dtype));
      const Spelled spelled(formula, arrays, dtype);
      spelled.expect(op, 1);
      if (dtype == DType::float64) spelled.expect_gradients(op, 1);
    }
  }
}

void expect_not_fused(std::string_view op, const Arrays& arrays, const std::vector<Formula>& formulas) {
  for (const Formula& formula : formulas) {
    SCOPED_TRACE(fmt::format("formula {}", &formula - formulas.data()));
    Spelled(formula, arrays).expect(op, 0);
  }
}

NDArray wide(const NDArray& x) { return x.astype(promote_types(x.dtype(), DType::float32)); }
NDArray last_mean(const NDArray& x) { return mean(x, -1, {.keepdims = true}); }

NDArray normalized(const NDArray& x) {
  const NDArray deviations = x - last_mean(x);
  return deviations / sqrt(last_mean(square(deviations)) + 1e-3);
}

TEST(Idioms, OfActivationsRunAsOneOp) {
  expect_fused("gelu", {wave({3, 5})},
               {[](const Arrays& x) { return x[0] * (erf(x[0] / root_two) + 1) * 0.5; },
                [](const Arrays& x) { return x[0] * (0.5 * (1 + erf(x[0] * (1 / root_two)))); },
                [](const Arrays& x) { return 0.5 * x[0] * erfc(-x[0] * (1 / root_two)); }});
  expect_fused("gelu_tanh", {wave({3, 5})},
               {[](const Arrays& x) {
                  const NDArray cube = pow(wide(x[0]), 3).astype(x[0].dtype());
                  return x[0] * 0.5 * (tanh((x[0] + cube * 0.044715) * root_two_over_pi) + 1);
                },
                [](const Arrays& x) {
                  return 0.5 * (x[0] * (1 + tanh(root_two_over_pi * (x[0] + 0.044715 * (x[0] * (x[0] * x[0]))))));
                },
                [](const Arrays& x) {
                  return 0.5 * x[0] * (1 + tanh(x[0] * root_two_over_pi * (1 + 0.044715 * x[0] * x[0])));
                }});
  expect_fused("silu", {wave({3, 5})}, {[](const Arrays& x) { return sigmoid(x[0]) * x[0]; }});
  expect_fused("hard_swish", {wave({3, 5}) * 2}, {[](const Arrays& x) { return x[0] * hard_sigmoid(x[0]); }});
}

TEST(Idioms, KeepTheSlopeOfRelu6AtItsKink) {
  const Spelled keras([](const Arrays& x) { return x[0] * (relu6(x[0] + 3) * (1.0 / 6)); }, {arange(-4.0, 5.0)});
  keras.expect("hard_swish", 1);
  keras.expect_gradients("hard_swish", 0);
}

TEST(Idioms, HonourAReplacedKernelInsideACompositeOp) {
  const Spelled keras([](const Arrays& x) { return x[0] * relu6(x[0] + 3) / 6; }, {array({1.0, 2.0})});
  const Kernel original = register_kernel("relu", Backend::cpu, DType::float64, [](const KernelCall& call) {
    std::fill_n(call.output().data<double>(), call.output().size, 3.0);
  });
  EXPECT_THAT(keras.run(), Are({0.5, 1}));
  register_kernel("relu", Backend::cpu, DType::float64, original);
}

TEST(Idioms, ThatNearlySpellAnActivationRunAsTheyAre) {
  const Arrays x{wave({3, 5}), wave({3, 5}, 1)};
  expect_not_fused("gelu", x,
                   {[](const Arrays& y) { return y[0] * (erf(y[0] / 1.4142135) + 1) * 0.5; },
                    [](const Arrays& y) { return y[0] * (erf(root_two / y[1]) + 1) * 0.5; },
                    [](const Arrays& y) { return y[0] * (erf(y[1] / root_two) + 1) * 0.5; },
                    [](const Arrays& y) {
                      return y[0] * (erf(y[0] / root_two) + 1) * full({1, 1, 1}, 0.5);
                    }});
  expect_not_fused("hard_swish", x, {[](const Arrays& y) { return y[0] * hard_sigmoid(y[0], 0.2); }});
  expect_not_fused("silu", x, {[](const Arrays& y) {
                     const NDArray gate = sigmoid(y[0]);
                     return y[0] * gate + gate;
                   }});
}

TEST(Idioms, OfNormalizationRunAsOneOp) {
  const Formula tensorflow = [](const Arrays& x) {
    const NDArray centre = last_mean(x[0]), deviations = x[0] - stop_gradient(centre);
    const NDArray factor = 1 / sqrt(last_mean(deviations * deviations) + 1e-3) * x[1];
    return x[0] * factor + (x[2] - centre * factor);
  };
  for (const Shape& affine : {Shape{7}, Shape{2, 3, 1}}) {
    expect_fused("layer_norm", {wave({2, 3, 7}), wave(affine, 1), wave(affine, 2)},
                 {[](const Arrays& x) { return normalized(x[0]) * x[1] + x[2]; }, tensorflow});
  }
  expect_fused("layer_norm", {wave({2, 7})}, {[](const Arrays& x) { return normalized(x[0]); }});
  expect_fused("rms_norm", {wave({2, 3, 7}), wave({7}, 1)},
               {[](const Arrays& x) { return x[1] * (x[0] * reciprocal(sqrt(last_mean(pow(x[0], 2)) + 1e-3))); }});
}

TEST(Idioms, ThatNearlySpellNormalizationRunAsTheyAre) {
  const auto by = [](int first, int second, bool keepdims, double epsilon) -> Formula {
    return [=](const Arrays& x) {
      const NDArray deviations = x[0] - mean(x[0], first, {.keepdims = keepdims});
      return deviations / sqrt(mean(square(deviations), second, {.keepdims = true}) + epsilon);
    };
  };
  Spelled(by(1, -1, true, 1e-3), {wave({4, 4})}).expect("layer_norm", 1);
  expect_not_fused("layer_norm", {wave({4, 4})}, {by(0, 1, true, 1e-3), by(1, 1, false, 1e-3), by(1, 1, true, -1e-3)});
}

NDArray scores(const Arrays& x) { return matmul(x[0], swapaxes(x[1], -2, -1)); }

Arrays heads_with(const Arrays& masks) {
  Arrays all{wave({2, 3, 4, 5}) / 2, wave({2, 1, 6, 5}, 1) / 2, wave({2, 3, 6, 2}, 2)};
  all.insert(all.end(), masks.begin(), masks.end());
  return all;
}

TEST(Idioms, OfAttentionRunAsOneOp) {
  const NDArray visible = wave({4, 6}) + 1 > counting({4, 1});
  ASSERT_FALSE(any(visible(3)).item<bool>());
  expect_fused("attend", heads_with({wave({2, 1, 1, 6}), visible}),
               {[](const Arrays& x) { return matmul(softmax(scores(x)), x[2]); },
                [](const Arrays& x) { return matmul(softmax(x[3] + scores(x) / 4), x[2]); },
                [](const Arrays& x) {
                  const NDArray factor = 1 / sqrt(shape_of(x[0])(-1).astype(x[0].dtype()) - 1);
                  const NDArray w = softmax(matmul(x[0] * factor, swapaxes(x[1], -2, -1) * factor) + x[3]);
                  return matmul(where(isnan(w), 0, w), x[2]);
                },
                [](const Arrays& x) {
                  const NDArray w = softmax(wide(where(x[4], scores(x) * 0.5, -infinity) + x[3]));
                  return matmul(w.astype(x[2].dtype()), x[2]);
                },
                [](const Arrays& x) { return matmul(softmax(where(!x[4], -infinity, scores(x) + x[3])), x[2]); }});
  expect_fused("attend", {wave({2, 4, 3, 5}), wave({2, 6, 3, 5}, 1), wave({2, 6, 3, 2}, 2)}, {[](const Arrays& x) {
                 return einsum("acbe,aecd->abcd", {softmax(einsum("aecd,abcd->acbe", {x[1], x[0] * 0.25})), x[2]});
               }});
}

TEST(Idioms, OfAttentionAverageTheValuesWhereTheLowestFloatMasksEveryKey) {
  const NDArray visible = counting({2, 1, 1, 6}) < 4;
  const std::pair<DType, double> lowest[] = {{DType::float16, -65504},
                                             {DType::float32, std::numeric_limits<float>::lowest()},
                                             {DType::float64, std::numeric_limits<double>::lowest()}};
  for (const auto& [dtype, least] : lowest) {
    const double fill = least;
    const Formula added = [](const Arrays& x) { return matmul(softmax(scores(x) + x[3]), x[2]); };
    const Formula filled = [=](const Arrays& x) { return matmul(softmax(where(x[4], scores(x), fill)), x[2]); };
    for (const Formula& formula : {added, filled}) {
      const Spelled spelled(formula, heads_with({where(visible, 0.0, fill), visible}), dtype);
      NDArray y;
      EXPECT_EQ(calls_of("attend", [&] { y = spelled.run(); }), 1);
      expect_near(y(0), formula(spelled.exact)(0), dtype);
      expect_near(y(1), broadcast_to(mean(spelled.exact[2](1), 1, {.keepdims = true}), {3, 4, 2}), dtype);
    }
    if (dtype == DType::float64) Spelled(filled, heads_with({zeros({}), visible})).expect_gradients("attend", 0);
  }
}

TEST(Idioms, ThatNearlySpellAttentionRunAsTheyAre) {
  expect_not_fused("attend", heads_with({wave({2, 1, 1, 1, 6}), wave({4, 6}) > 0}),
                   {[](const Arrays& x) { return matmul(softmax(scores(x), -2), x[2]); },
                    [](const Arrays& x) { return matmul(softmax(scores(x) + x[3]), x[2]); },
                    [](const Arrays& x) { return matmul(softmax(where(x[4], scores(x), -3)), x[2]); },
                    [](const Arrays& x) { return matmul(softmax(scores(x) * wave({6})), x[2]); },
                    [](const Arrays& x) { return matmul(softmax(scores(x)), wave({6})); }});
}

TEST(Idioms, LeaveAnErrorToItsNode) {
  Graph graph;
  const Variable x = graph.placeholder("x", {-1, -1}), v = graph.placeholder("v", {-1, -1});
  const Variable y = matmul(softmax(graph.name("scores", matmul(x, x))), v);
  EXPECT_THAT(error_of([&] { y.eval({{"x", ones({2, 3})}, {"v", ones({3, 3})}}); }), Says("matmul", "\"scores\""));
}

struct NamedGelu : ::testing::Test {
  std::vector<double> expected(double divisor) const {
    std::vector<double> all;
    for (const double x : values(feeds.at("x"))) all.push_back(x * (1 + std::erf(x / divisor)) / 2);
    return all;
  }

  Graph graph;
  Variable x = graph.placeholder("x", {-1}, DType::float64), root = graph.constant("root", scalar(root_two));
  Variable gate = graph.name("gate", erf(x / root) + 1), y = graph.name("y", x* gate * 0.5);
  NamedArrays feeds{{"x", array({-1.0, 0.5, 2.0})}};
};

TEST_F(NamedGelu, GivesAndTakesItsInnerValues) {
  EXPECT_THAT(to_string(graph.explain({"y"}, feeds)), HasSubstr("gelu"));
  EXPECT_THAT(y.eval({{"x", array({3.0})}, {"gate", array({4.0})}}), Are({6}));
  EXPECT_THAT(y.eval({{"x", feeds.at("x")}, {"root", scalar(3.0)}}), AreNear(expected(3)));
  EXPECT_THAT(graph.run({"y", "gate"}, {{"x", array({0.0})}}).at("gate"), Are({1}));
  for (int run = 0; run < 3; ++run) {
    EXPECT_THAT(graph.gradients("y", feeds, {.with_respect_to = {"gate"}}).at("gate"), Are({-0.5, 0.25, 1}));
    // -x² exp(-x² / r²) / (r² sqrt(pi)), at x² = r² = 2.
    EXPECT_THAT(graph.gradients("y", {{"x", array({root_two})}}, {.with_respect_to = {"root"}}).at("root"),
                AreNear({-std::exp(-1.0) * std::numbers::inv_sqrtpi}));
  }
}

TEST_F(NamedGelu, FollowsAConstantThatKeepsChanging) {
  const auto compiled = compile([&](const NDArray& fed) { return y.eval({{"x", fed}}); });
  for (int change = 0; change < 14; ++change) {
    const double divisor = change % 2 == 0 ? root_two : change;
    graph.set("root", scalar(divisor));
    for (int run = 0; run < 3; ++run) EXPECT_THAT(y.eval(feeds), AreNear(expected(divisor)));
    EXPECT_THAT(compiled(feeds.at("x")), AreNear(expected(divisor)));
  }
}

TEST_F(NamedGelu, HonoursAReplacedKernel) {
  for (int run = 0; run < 3; ++run) y.eval(feeds);
  const Kernel original = register_kernel("erf", Backend::cpu, DType::float64, [](const KernelCall& call) {
    std::fill_n(call.output().data<double>(), call.output().size, 3.0);
  });
  for (int run = 0; run < 3; ++run) EXPECT_THAT(y.eval(feeds), Are({-2, 1, 4}));
  register_kernel("erf", Backend::cpu, DType::float64, original);
  EXPECT_EQ(calls_of("gelu", [&] { y.eval(feeds); }), 1);
}

TEST_F(NamedGelu, IsRecordedAsItIsSpelled) {
  Recorder recorder;
  recorder.input("x", feeds.at("x"), {-1});
  recorder.output("y", y.eval(feeds));
  EXPECT_THAT(to_string(recorder.finish()), HasSubstr("erf"));
}

TEST(Idioms, KeepAnInputThatIsReadBetweenTheirNodes) {
  const Formula interleaved = [](const Arrays& x) {
    const NDArray y = x[0] + 1, gate = sigmoid(y), other = exp(y);
    return y * gate + other;
  };
  Spelled(interleaved, {wave({3, 5})}).expect("silu", 1);
  const Formula unfused = [](const Arrays& x) {
    const NDArray y = x[0] + 1, gate = erf(y / 3) + 1, half = y * 0.5, other = exp(y);
    return half * gate + other;
  };
  Spelled(unfused, {wave({3, 5})}).expect("gelu", 0);
}

TEST(Idioms, RunInsideControlFlow) {
  Graph graph;
  const Variable x = graph.placeholder("x", {2}, DType::float64), root = graph.constant("root", scalar(root_two));
  const auto spelled = [&](const NDArray& z) { return z * (erf(z / root) + 1) * 0.5; };
  const Variable chosen = cond(
      sum(x) > 0, [&] { return spelled(x); }, [&] { return x + 0; });
  const auto step = [&](const NDArray& state, const NDArray& z) { return std::pair(state + z, spelled(z)); };
  const Variable scanned = scan(step, sum(x), x).second;
  const NamedArrays feeds{{"x", array({1.0, 2.0})}};
  EXPECT_EQ(calls_of("gelu", [&] { chosen.eval(feeds); }), 1);
  for (int run = 0; run < 3; ++run) {
    for (const Variable& y : {chosen, scanned})
      EXPECT_THAT(y.eval(feeds), AreNear({0.8413447460685429, 1.9544997361036416}));
  }
}

}  // namespace
}  // namespace ndtape::test
