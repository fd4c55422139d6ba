// Faults that hide, faults that need their context, and faults beside innocent suspects.

#include "ndtape/testing.hpp"
#include "support/arrays.hpp"

namespace ndtape::test {
namespace {

using Arg = const NDArray&;
using Names = std::vector<std::string>;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;
using testing::Passes;

NDArray noise(const Shape& shape, DType dtype = DType::float64) { return random::Generator(11).normal(shape, dtype); }

CustomOp scaled_sin(const char* name, double factor) {
  return custom_op(name, sin, [=](Arg g, Arg, Arg x) { return g * cos(x) * factor; });
}

/// Solves Kepler's equation E = M + sin(E) / 2 by iteration. Its gradient is that of the exact solution.
CustomOp kepler(double tolerance) {
  const auto solve = [=](Arg m) {
    NDArray e = m;
    for (double change = 1; change > tolerance;) {
      const NDArray next = m + sin(e) / 2;
      change = max(abs(next - e)).item<double>();
      e = next;
    }
    return e;
  };
  return custom_op("kepler", solve, [](Arg g, Arg e, Arg) { return g / (1 - cos(e) / 2); });
}

TEST(Culprits, CannotHideBehindASmallFactorOrADeadUnit) {
  const std::function<NDArray(Arg)> screens[] = {[](Arg y) { return 1e-9 * y; }, [](Arg y) { return tanh(y + 30); },
                                                 [](Arg y) { return relu(y - 2); }};
  for (const auto& screen : screens) {
    const auto check = [&](double factor) {
      return check_gradients([&](Arg x) { return x + screen(scaled_sin("hidden", factor)(x)); }, noise({4}));
    };
    EXPECT_THAT(check(1), Passes());
    EXPECT_THAT(check(1.01), Not(Passes()));
    EXPECT_THAT(to_string(check(1.01)), HasSubstr("culprit  hidden (op 1 of "));
  }
}

TEST(Culprits, IncludeAWrongForwardRule) {
  using List = const std::vector<NDArray>&;
  const auto check = [](double factor) {
    const auto rule = [=](List t, List, List x, const Attrs&) { return std::vector{t[0] * cos(x[0]) * factor}; };
    const auto op = custom_op("ruled", sin, [](Arg g, Arg, Arg x) { return g * cos(x); }, {.forward_rule = rule});
    return check_gradients([&](Arg x) { return exp(op(x)); }, noise({4}));
  };
  EXPECT_THAT(check(1), Passes());
  EXPECT_THAT(check(1.5), Not(Passes()));
  EXPECT_THAT(to_string(check(1.5)), AllOf(HasSubstr("ruled"), HasSubstr("forward rule is 1.5 times the true one")));
}

TEST(Culprits, CannotHideAWrongSecondDerivative) {
  const auto op = custom_op("frozen", square, [](Arg g, Arg, Arg x) { return g * 2 * stop_gradient(x); });
  const auto f = [&](Arg x) { return exp(x) + 1e-9 * op(x); };
  EXPECT_THAT(check_gradients(f, noise({3})), Passes());
  EXPECT_EQ(check_gradients(f, noise({3}), {.order = 2}).culprit(), "frozen");
}

TEST(Culprits, DoNotIncludeAnOpWhoseRuleIsNeverUsed) {
  const auto f = [](Arg x) { return x * x + 0 * stop_gradient(scaled_sin("unused", 2)(x)); };
  EXPECT_THAT(check_gradients(f, noise({3})), Passes());
}

TEST(Culprits, DoNotIncludeARuleThatIgnoresAnUnusedOutput) {
  const auto op = custom_op(
      "with_statistic", [](Arg x) { return std::pair(sin(x), mean(x)); },
      [](Arg g, Arg, Arg, Arg, Arg x) { return g * cos(x); });
  EXPECT_THAT(check_gradients([&](Arg x) { return op.run({x})[0]; }, noise({3})), Passes());
  EXPECT_EQ(check_gradients([&](Arg x) { return op.run({x}); }, noise({3})).culprit(), "with_statistic");
}

TEST(Culprits, DoNotIncludeARuleThatReliesOnSymmetricInputs) {
  // The forward reads one triangle, and the backward spreads the gradient over both.
  const auto op = custom_op(
      "corner", [](Arg a) { return a(1, 0) * 2; },
      [](Arg g, Arg, Arg) {
        return g * array({{0.0, 1.0}, {1.0, 0.0}});
      });
  EXPECT_THAT(check_gradients([&](Arg x) { return op(matmul(x, transpose(x))); }, noise({2, 3})), Passes());
  EXPECT_EQ(check_gradients([&](Arg x) { return sum(x) + 1e-9 * op(x); }, noise({2, 2})).culprit(), "corner");
}

TEST(Culprits, AreCheckedWhileWhatTheyCaptureIsStillThere) {
  const auto f = [](NDArray x) {
    for (auto factor = std::make_unique<double>(1); *factor < 3; ++*factor) {
      x = custom_op(
          "times", [&](Arg v) { return v * *factor; }, [k = *factor](Arg g, Arg, Arg) { return g * k; })(x);
    }
    return x;
  };
  EXPECT_THAT(check_gradients(f, noise({3})), Passes());
}

TEST(Culprits, AreFoundInsideCheckpointedAndCompiledFunctions) {
  const CustomOp op = scaled_sin("inner", 2);
  const auto f = [&](Arg x) { return exp(op(x * 2)); };
  EXPECT_EQ(check_gradients(checkpoint(f), noise({3})).culprit(), "inner");
  EXPECT_EQ(check_gradients(compile(f), noise({3})).culprit(), "inner");
}

TEST(Culprits, AreRankedByTheirShareOfTheError) {
  // The slopes are off by 0.1 · cos x and 0.3 · cos x.
  const auto f = [](Arg x) { return sum(0.1 * scaled_sin("gross", 2)(x) + 3 * scaled_sin("mild", 1.1)(x)); };
  const GradCheck report = check_gradients(f, noise({3}));
  EXPECT_EQ(report.culprits(), (Names{"mild", "gross"}));
  EXPECT_THAT(to_string(report), AllOf(HasSubstr("1.1 times the true one; it explains 75%"),
                                       HasSubstr("also     gross"), HasSubstr("explains 25%")));
}

TEST(Culprits, DoNotIncludeASolversTolerance) {
  for (const double tolerance : {1e-5, 1e-6, 1e-7}) {
    const auto check = [&](double factor) {
      return check_gradients([&](Arg x) { return scaled_sin("after", factor)(kepler(tolerance)(x)); }, noise({4}));
    };
    EXPECT_THAT(check(1), Passes()) << tolerance;
    EXPECT_EQ(check(1.4).culprits(), Names{"after"}) << tolerance;
  }
  EXPECT_THAT(check_gradients(kepler(1e-4), noise({4}), {.noise = 1e-4}), Passes());
}

TEST(Culprits, IncludeOnlyTheCutsThatChangeTheGradient) {
  const auto unit_softmax = [](Arg x) { return softmax(x - stop_gradient(max(x)) - min(x).item<double>()); };
  EXPECT_THAT(check_gradients(unit_softmax, noise({4})), Passes());
  const GradCheck read = check_gradients([&](Arg x) { return unit_softmax(x) / norm2(x).item<double>(); }, noise({4}));
  EXPECT_EQ(read.culprits(), Names{"untracked copy"});
  const auto stops = [](Arg x) {
    const NDArray shifted = x - stop_gradient(max(x)), held = stop_gradient(sin(x));
    return softmax(shifted) * held;
  };
  EXPECT_THAT(to_string(check_gradients(stops, noise({4}))), HasSubstr("stop_gradient (op 5 of"));
  const auto stopped = [&](Arg x) { return unit_softmax(x) * stop_gradient(x); };
  EXPECT_EQ(check_gradients(stopped, noise({4})).culprits(), Names{"stop_gradient"});
}

TEST(Culprits, AreFoundLateInALongLoop) {
  const auto op = custom_op("blip", positive, [](Arg g, Arg, Arg x) { return where(abs(x - 1200.5) < 0.5, g / 2, g); });
  const auto f = [&](NDArray x) {
    for (int i = 0; i < 1300; ++i) x = op(x + 1);
    return x;
  };
  EXPECT_THAT(to_string(check_gradients(f, scalar(0.4))), HasSubstr("blip (op 2400 of 2600)"));
}

TEST(Culprits, IncludeASmallErrorThatAddsUp) {
  const auto op = custom_op("drift", positive, [](Arg g, Arg, Arg) { return g * (1 + 2e-7); });
  const auto f = [&](NDArray x) {
    for (int i = 0; i < 500; ++i) x = op(x);
    return x;
  };
  EXPECT_THAT(to_string(check_gradients(f, scalar(0.4))), AllOf(HasSubstr("drift"), HasSubstr("adds up over 500")));
}

TEST(Culprits, IncludeACacheThatALaterCallOverwrites) {
  NDArray cache;
  const auto op = custom_op(
      "cached", [&](Arg x) { return cache = exp(x); }, [&](Arg g, Arg, Arg) { return g * cache; });
  EXPECT_THAT(check_gradients(op, noise({3})), Passes());
  for (const double factor : {1.0, 1e-9}) {
    EXPECT_THAT(to_string(check_gradients([&](Arg x) { return x + factor * op(op(x / 4)); }, noise({3}))),
                AllOf(HasSubstr("cached (op 2 of"), HasSubstr("OpContext::save")));
  }
}

TEST(Culprits, IncludeARuleThatOnlyFailsForTheUpstreamGradientThatItGets) {
  const auto op = custom_op("clipped", positive, [](Arg g, Arg, Arg) { return minimum(maximum(g, -5), 5); });
  EXPECT_THAT(to_string(check_gradients([&](Arg x) { return op(x) * 100; }, noise({3}))),
              AllOf(HasSubstr("clipped"), HasSubstr("for the upstream gradient")));
}

TEST(Culprits, IncludeARuleThatGivesEachOfATieTheWholeGradient) {
  const auto op =
      custom_op("larger", maximum, [](Arg g, Arg, Arg a, Arg b) { return std::pair(g * (a >= b), g * (b >= a)); });
  EXPECT_EQ(check_gradients([&](Arg x) { return op(x, x * 1); }, noise({3})).culprit(), "larger");
  const GradCheck report = check_gradients(op, {scalar(2.0), scalar(2.0)});
  EXPECT_EQ(report.culprit(), "larger");
  EXPECT_THAT(to_string(report), HasSubstr("2 tied entries together  tape 2.0000  numerical 1.0000"));
  EXPECT_THAT(check_gradients(maximum, {scalar(2.0), scalar(2.0)}), Passes());
}

TEST(Culprits, IncludeTheFirstRuleToGiveANaN) {
  EXPECT_EQ(check_gradients([](Arg x) { return sqrt(x - x) + x; }, scalar(1.0)).culprit(), "sqrt");
  const auto op = custom_op("length", abs, [](Arg g, Arg y, Arg x) { return g * x / y; });
  EXPECT_EQ(check_gradients([&](Arg x) { return square(op(x)); }, array({0.0, 1.0})).culprit(), "length");
}

TEST(Mistakes, IncludeAMissingTransposeOrConjugateInsideTheRule) {
  const NDArray m = noise({4, 4});
  const auto product = custom_op(
      "product", [&](Arg x) { return matmul(m, x); }, [&](Arg g, Arg, Arg) { return matmul(m, g); });
  EXPECT_THAT(to_string(check_gradients(product, noise({4}))), HasSubstr("misses a transpose"));
  const auto squared = custom_op("squared", square, [](Arg g, Arg, Arg z) { return g * 2 * z; });
  EXPECT_THAT(to_string(check_gradients(squared, noise({3}, DType::complex128))), HasSubstr("misses a conjugate"));
}

TEST(Mistakes, DoNotTakeOneWrongRowForAFactor) {
  const auto op = custom_op(
      "circle",
      [](Arg t) {
        return stack({cos(t), sin(t), t});
      },
      [](Arg g, Arg, Arg t) { return g(0) * sin(t) + g(1) * cos(t) + g(2); });
  EXPECT_THAT(to_string(check_gradients(op, scalar(0.7))),
              AllOf(Not(HasSubstr("times the true one")), HasSubstr("through output [0] alone")));
}

}  // namespace
}  // namespace ndtape::test
