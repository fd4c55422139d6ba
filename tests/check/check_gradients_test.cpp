#include <cmath>

#include "ndtape/testing.hpp"
#include "support/gradients.hpp"

namespace ndtape::test {
namespace {

using Arg = const NDArray&;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;
using testing::Passes;

NDArray noise(const Shape& shape, DType dtype = DType::float64) {
  return random::Generator(detail::element_count(shape)).normal(shape, dtype);
}

/// sin, with its gradient scaled entry by entry.
CustomOp scaled_sin(const NDArray& factors, const CustomOpOptions& options = {}) {
  return custom_op(
      "scaled_sin", sin, [factors](Arg g, Arg, Arg x) { return g * cos(x) * factors.astype(x.dtype()); }, options);
}

TEST(CheckGradients, GivesEachEntryAVerdict) {
  const auto f = [](Arg x) { return stack({sin(x(0)), abs(x(1)), scaled_sin(scalar(2.0))(x(2)), sin(x(3)) + 1e18}); };
  const GradCheck report = check_gradients(f, {array({1.0, 0.0, 1.0, 1.0})});
  ASSERT_EQ(report.entries().size(), 4U);
  EXPECT_EQ(report.entries()[3].verdict, Verdict::noisy);
  const GradCheck without_offset =
      check_gradients([&](Arg x) { return f(x)(range(0, 3)); }, {array({1.0, 0.0, 1.0, 1.0})});
  std::vector<Verdict> verdicts;
  for (const EntryCheck& entry : without_offset.entries()) verdicts.push_back(entry.verdict);
  EXPECT_EQ(verdicts, (std::vector{Verdict::right, Verdict::kink, Verdict::wrong, Verdict::right}));
  const EntryCheck& wrong = without_offset.entries()[2];
  EXPECT_EQ(wrong.index, (Ints{2}));
  EXPECT_NEAR(wrong.tape / wrong.numerical, 2, 1e-9);
  EXPECT_EQ(without_offset.kinks(), 1);
  EXPECT_EQ(without_offset.covered(), 4);
}

TEST(CheckGradients, IsNotOkWhereItCouldTellNothing) {
  const auto text = [](auto f, Arg x) {
    const GradCheck report = check_gradients(f, {x});
    EXPECT_FALSE(report.ok());
    EXPECT_EQ(report.count(Verdict::wrong), 0);
    return to_string(report);
  };
  EXPECT_THAT(text([](Arg x) { return sum(sin(x)) + 1e18; }, noise({3})), HasSubstr("too noisy"));
  EXPECT_THAT(text(log, array({-1.0})), HasSubstr("every output is NaN"));
  EXPECT_THAT(text(square, array({1, 2})), HasSubstr("no floating"));
  EXPECT_THAT(text(square, zeros({0})), HasSubstr("no floating"));
}

TEST(CheckGradients, IsInconclusiveWhereItCouldTellLittle) {
  const auto f = [](Arg x) { return sum(sin(x)) + 1e14; };
  const GradCheck large = check_gradients(f, noise({10'000}));
  EXPECT_TRUE(large.inconclusive());
  EXPECT_THAT(large, Not(Passes()));
  EXPECT_THAT(to_string(large),
              AllOf(HasSubstr("inconclusive"), HasSubstr("were not examined"), Not(HasSubstr("limit"))));

  const auto first_of = [](std::int64_t clear) {
    return [=](Arg x) { return stack({sum(sin(x(range(0, clear)))), sum(sin(x(range(clear, none)))) + 1e18}); };
  };
  EXPECT_TRUE(check_gradients(first_of(2), noise({10})).inconclusive());
  const GradCheck most = check_gradients(first_of(8), noise({10}));
  EXPECT_THAT(most, Passes());
  EXPECT_THAT(to_string(most), AllOf(HasSubstr("8 entries are right, 2 are too noisy"),
                                     HasSubstr("would have shown in the entries that are right")));
  const auto two_inputs = [](Arg x, Arg y) { return stack({sum(sin(x)), sum(sin(y)) + 1e18}); };
  EXPECT_THAT(to_string(check_gradients(two_inputs, {noise({10}), noise({2})})), HasSubstr("no entry of input 1"));
}

TEST(CheckGradients, ShowsAScalarFunctionsOwnGradient) {
  const GradCheck report = check_gradients([](Arg x) { return sum(x * x); }, array({3.0, -5.0}));
  EXPECT_EQ(report.entries()[0].tape, 6);
  EXPECT_NEAR(report.entries()[1].numerical, -10, 1e-9);
  const auto deaf = custom_op("deaf", sin, [](Arg, Arg, Arg x) { return cos(x); });
  EXPECT_THAT(to_string(check_gradients(deaf, scalar(1.0))), HasSubstr("ignores the upstream gradient"));
}

TEST(CheckGradients, SaysWhereValuesWereRounded) {
  EXPECT_THAT(to_string(check_gradients([](Arg x) { return sin(x.astype(DType::float32)); }, noise({3}))),
              HasSubstr("rounded to float32 on the way, first by astype"));
  const auto op = custom_op(
      "single", [](Arg x) { return sin(x.astype(DType::float32)).astype(DType::float64); },
      [](Arg g, Arg, Arg x) { return g * cos(x); });
  EXPECT_THAT(to_string(check_gradients([&](Arg x) { return exp(op(x)); }, noise({3}))), HasSubstr("inside single"));
  EXPECT_THAT(to_string(check_gradients(sin, noise({3}, DType::float32))), Not(HasSubstr("float32")));
}

TEST(CheckGradients, ReportsItsProgress) {
  for (const std::int64_t entries : {4, 100}) {
    std::vector<double> shares;
    const auto note = [&](double share) { shares.push_back(share); };
    EXPECT_THAT(check_gradients(sin, noise({20}), {.order = 2, .max_entries = entries, .progress = note}), Passes());
    EXPECT_TRUE(std::ranges::is_sorted(shares));
    EXPECT_GT(shares.front(), 0);
    EXPECT_LT(shares.front(), 0.2);
    EXPECT_EQ(shares.back(), 1);
  }
}

TEST(CheckGradients, PassesAFlatFunctionButNotOneThatClaimsASlope) {
  EXPECT_THAT(check_gradients(floor, {array({0.5, 7.25})}), Passes());
  EXPECT_THAT(check_gradients([](Arg x) { return argmax(x) + 1.0; }, {noise({3})}), Passes());
  EXPECT_EQ(check_gradients(custom_op("straight_through", round, [](Arg g, Arg, Arg) { return g; }), {array({0.25})})
                .culprit(),
            "straight_through");
}

TEST(CheckGradients, AllowsForCancellationInASaturatingTail) {
  // The slope of the tanh form of gelu, as textbooks write it. 1 - gate loses every digit near x = 7.
  const auto f = [](Arg x) {
    const NDArray gate = sigmoid(x * (1.6 + 0.07 * square(x)));
    return gate + gate * (1 - gate) * x * (1.6 + 0.21 * square(x));
  };
  EXPECT_THAT(check_gradients(f, {concat({array({0.5}), linspace(6.0, 8.0, 200)})}), Passes());
}

TEST(CheckGradients, FindsAWrongEntryThatIsTinyBesideTheOthers) {
  const auto f = [](Arg x) { return scaled_sin(array({1.0, 1.001}))(x) * array({1.0, 1e-8}); };
  EXPECT_EQ(check_gradients(f, {array({0.1, 0.3})}).count(Verdict::wrong), 1);
}

TEST(CheckGradients, SeesErrorsOfTheSizeThatItReports) {
  for (const double offset : {0.0, 1e9}) {
    const auto with_error = [&](double error) {
      return check_gradients([&](Arg x) { return sum(scaled_sin(scalar(1 + error))(x)) + offset; },
                             {array({0.1, 0.3})});
    };
    const GradCheck right = with_error(0);
    EXPECT_THAT(right, Passes());
    EXPECT_LT(right.sensitivity(), offset == 0 ? 2e-6 : 1e-3);
    EXPECT_THAT(with_error(3 * right.sensitivity()), Not(Passes()));
  }
}

TEST(CheckGradients, TakesViewsBroadcastsAndOneArrayTwiceAndChangesNone) {
  const NDArray x = counting({2, 3}), row = broadcast_to(x(0), {2, 3});
  const auto f = [](Arg a, Arg b, Arg c) { return (a *= b) + sin(c); };
  EXPECT_THAT(check_gradients(f, {x, x, row}), Passes());
  EXPECT_THAT(x, Are({0, 1, 2, 3, 4, 5}));
}

TEST(CheckGradients, LeavesRandomStateCapturedArraysAndOuterTapesAlone) {
  random::seed(3);
  random::Generator own(4);
  const NDArray state = random::default_generator().state(), own_state = own.state(), calls = scalar(0.0);
  const NDArray gradient = gradient_of(
      [&](Arg x) {
        const auto f = [&](Arg v) { return calls += 1, random::normal({1}), own.normal({1}), v * x; };
        EXPECT_THAT(check_gradients(f, {x}), Passes());
        return x * 5;
      },
      array({1.0}));
  EXPECT_THAT(gradient, Are({5}));
  EXPECT_THAT(calls, Are({0}));
  EXPECT_TRUE(array_equal(random::default_generator().state(), state));
  EXPECT_TRUE(array_equal(own.state(), own_state));
}

TEST(CheckGradients, SaysWhenAFunctionIsNotRepeatableAndCanReplayIt) {
  const NDArray total = scalar(0.0);
  const auto dropout = [](Arg x) { return x * random::uniform(x.shape(), x.dtype()); };
  const auto drifting = [&](Arg x) { return x * (total += 1); };
  int calls = 0;
  EXPECT_FALSE(check_gradients([&](Arg x) { return x * (++calls > 10 ? 2 : 1); }, {noise({4})}).repeatable());
  EXPECT_THAT(to_string(check_gradients(dropout, {noise({4})})),
              AllOf(HasSubstr("not repeatable"), HasSubstr("random_uniform")));
  EXPECT_THAT(to_string(check_gradients(drifting, {noise({4})})),
              AllOf(HasSubstr("not repeatable"), HasSubstr("captures")));
  EXPECT_THAT(check_gradients(dropout, {noise({4})}, {.replay = true}), Passes());
  EXPECT_THAT(check_gradients(drifting, {noise({4})}, {.replay = true}), Passes());
  EXPECT_THAT(check_gradients([&](Arg x) { return random::seed(1), dropout(x); }, {noise({4})}), Passes());
}

TEST(CheckGradients, WidensNarrowInputsWhereItCan) {
  for (const DType dtype : {DType::float16, DType::bfloat16, DType::float32}) {
    EXPECT_LT(check_gradients(sin, {noise({5}, dtype)}).sensitivity(), 2e-6);
    EXPECT_THAT(check_gradients(scaled_sin(scalar(1.0001)), {noise({5}, dtype)}), Not(Passes()));
  }
}

TEST(CheckGradients, KeepsToTheOwnPrecisionOfAnOpThatTakesNoOther) {
  for (const auto& [dtype, error] : {std::pair(DType::float32, 0.002), {DType::float16, 0.3}, {DType::bfloat16, 1.5}}) {
    const GradCheck report = check_gradients(scaled_sin(scalar(1.0), {.dtypes = {dtype}}), {noise({8}, dtype)});
    EXPECT_THAT(report, Passes());
    EXPECT_THAT(to_string(report), HasSubstr(fmt::format("checked in {}", dtype)));
    EXPECT_EQ(check_gradients(scaled_sin(scalar(1 + error), {.dtypes = {dtype}}), {noise({8}, dtype)}).culprit(),
              "scaled_sin")
        << dtype;
  }
}

TEST(CheckGradients, FindsAWrongSlopeCloseToAKinkInFloat32) {
  const auto op = custom_op(
      "steep", [](Arg x) { return relu(x); }, [](Arg g, Arg, Arg x) { return g * (x > 0) * 1.1; },
      {.dtypes = {DType::float32}});
  EXPECT_EQ(check_gradients(op, array({-1e-6F, 2e-6F, 1e-3F})).count(Verdict::wrong), 2);
}

TEST(CheckGradients, TakesSeveralOutputsAndSkipsIntegers) {
  const auto f = [](Arg x, Arg index) { return std::tuple(take(x, index, 0), argmax(x), scaled_sin(scalar(1.0))(x)); };
  const GradCheck report = check_gradients(f, {noise({3}), array({2, 0})});
  EXPECT_THAT(report, Passes());
  EXPECT_THAT(to_string(report), HasSubstr("input 1, which is int32"));
  EXPECT_THAT(check_gradients(
                  [](Arg x) {
                    return std::vector{x, scaled_sin(scalar(2.0))(x)};
                  },
                  {noise({3})}),
              Not(Passes()));
}

TEST(CheckGradients, ChecksCapturedParametersInFloat64WithoutTouchingThem) {
  const NDArray buffer = noise({20}, DType::float32), before = buffer.copy(), bias = noise({3}, DType::float32);
  const NDArray w = reshape(buffer(range(2, 14)), {3, 4}), earlier_view = transpose(w),
                x = noise({2, 4}, DType::float32);
  const auto model = [&](double factor) {
    return [&, factor] {
      EXPECT_EQ(detail::raw(buffer).data<float>()[2], before.at<float>(2));
      return tanh(linear(x, w, scaled_sin(scalar(factor))(bias))) + matmul(x, earlier_view);
    };
  };
  const GradCheck right = check_gradients(model(1), {}, {.order = 2, .parameters = {w, bias, w}});
  EXPECT_THAT(right, Passes());
  EXPECT_LT(right.sensitivity(), 1e-5);
  EXPECT_THAT(to_string(check_gradients(model(1.0001), {}, {.parameters = {w, bias}})),
              AllOf(HasSubstr("of parameter 1"), HasSubstr("scaled_sin")));
  EXPECT_TRUE(array_equal(buffer, before));
}

TEST(CheckGradients, FollowsACapturedParameterIntoReadsAndInnerTapes) {
  const NDArray w = scalar(2.0F);
  EXPECT_EQ(check_gradients([&](Arg x) { return x * w.item<double>(); }, {noise({2})}, {.parameters = {w}}).culprit(),
            "untracked copy");
  const GradCheck report =
      check_gradients([&] { return gradient_of([&](Arg) { return w * w * w; }, w); }, {}, {.parameters = {w}});
  EXPECT_THAT(report, Passes());
  EXPECT_GT(std::abs(report.entries()[0].tape), 12 * 0.5);
}

TEST(CheckGradients, GoesToAnyOrder) {
  EXPECT_THAT(check_gradients([](Arg x) { return softmax(tanh(x) * x); }, {noise({3})}, {.order = 4}), Passes());
  // Right in its first two derivatives and not in its third.
  const auto inner = custom_op("inner", cos, [](Arg g, Arg, Arg x) { return -g * sin(stop_gradient(x)); });
  const auto outer = custom_op("outer", sin, [&](Arg g, Arg, Arg x) { return g * inner(x); });
  EXPECT_THAT(check_gradients(outer, {noise({3})}, {.order = 2}), Passes());
  const GradCheck third = check_gradients(outer, {noise({3})}, {.order = 3});
  EXPECT_EQ(third.culprit(), "inner");
  EXPECT_THAT(to_string(third), AllOf(HasSubstr("at order 3"), HasSubstr("stop_gradient")));
}

TEST(CheckGradients, TakesAFixedStepAndFixedTolerances) {
  const NDArray x = array({0.5, 1.0});
  const GradCheck coarse = check_gradients(exp, {x}, {.step = 0.1});
  EXPECT_THAT(coarse, Not(Passes()));
  EXPECT_NEAR(coarse.entries()[0].numerical / coarse.entries()[0].tape, std::sinh(0.1) / 0.1, 1e-12);
  EXPECT_THAT(check_gradients(exp, {x}, {.step = 0.1, .rtol = 1e-2}), Passes());
  EXPECT_THAT(check_gradients(exp, {x}, {.step = 1e-6}), Passes());
  EXPECT_THAT(check_gradients(scaled_sin(scalar(1.001)), {x}, {.rtol = 1e-2}), Passes());
  EXPECT_THAT(check_gradients(scaled_sin(scalar(1.001)), {x}, {.atol = 1e-2}), Passes());
  EXPECT_THAT(check_gradients(scaled_sin(scalar(1 + 1e-8)), {x}, {.rtol = 1e-10}), Not(Passes()));
}

TEST(CheckGradients, TakesMasksAndStopsAtTheFirstFailure) {
  const CustomOp op = scaled_sin(array({1.0, 2.0, 1.0, 2.0}));
  const GradCheck masked = check_gradients(op, {noise({4})}, {.masks = {array({true, false, true, false})}});
  EXPECT_THAT(masked, Passes());
  EXPECT_EQ(masked.entries().size(), 2U);
  EXPECT_EQ(check_gradients(op, {noise({4})}).count(Verdict::wrong), 2);
  EXPECT_EQ(check_gradients(op, {noise({4})}, {.stop_at_first_failure = true}).entries().size(), 2U);
}

TEST(CheckGradients, FindsOneEntryAmongManyInFewCalls) {
  constexpr std::int64_t count = 200'000, planted = 123'457;
  const NDArray factors = ones({count}, DType::float64), x = random::Generator(1).uniform({count}, DType::float64);
  int calls = 0;
  const auto f = [&](Arg v) { return ++calls, scaled_sin(factors)(v); };
  const GradCheck right = check_gradients(f, {x});
  EXPECT_THAT(right, Passes());
  EXPECT_EQ(right.covered(), count);
  EXPECT_THAT(to_string(right), HasSubstr("random directions"));
  factors(planted) = 1.01;
  const GradCheck wrong = check_gradients(f, {x});
  EXPECT_EQ(wrong.culprit(), "scaled_sin");
  EXPECT_THAT(to_string(wrong), HasSubstr(fmt::format("[{}]", planted)));
  EXPECT_LT(calls, 1000);
}

TEST(CheckGradients, CoversALargeInputInFloat32) {
  const NDArray factors = ones({20'000}), x = random::Generator(1).uniform({20'000});
  const CustomOp op = scaled_sin(factors, {.dtypes = {DType::float32}});
  const GradCheck right = check_gradients(op, {x}, {.max_entries = 8});
  EXPECT_THAT(right, Passes());
  EXPECT_EQ(right.covered(), 20'000);
  factors(12'345) = -1;
  EXPECT_THAT(to_string(check_gradients(op, {x}, {.max_entries = 8})), HasSubstr("[12345]"));
}

TEST(CheckGradients, StepsOffTheKinksThatHideOtherEntries) {
  const NDArray x = noise({4000});
  x(range(0, 2000, 2)) = 0;
  const GradCheck report = check_gradients(abs, {x}, {.max_entries = 8});
  EXPECT_THAT(report, Passes());
  EXPECT_EQ(report.covered(), 4000);
  EXPECT_THAT(to_string(report), HasSubstr("at a point nearby"));
  const NDArray factors = ones({4000}, DType::float64);
  factors(777) = 0;
  const GradCheck wrong =
      check_gradients([&](Arg v) { return abs(v) + scaled_sin(factors)(v); }, x, {.max_entries = 8});
  EXPECT_EQ(wrong.culprit(), "scaled_sin");
  EXPECT_THAT(to_string(wrong), HasSubstr("[777]"));
}

TEST(CheckGradients, RefusesBadArguments) {
  const NDArray x = noise({2});
  const auto error_with = [&](const std::vector<NDArray>& inputs, const CheckOptions& options) {
    return error_of([&] { (void)check_gradients(sin, inputs, options); });
  };
  EXPECT_THAT(error_with({x, x}, {}), Says("check_gradients", "takes 1 array"));
  EXPECT_THAT(error_with({NDArray()}, {}), Says("check_gradients", "input 0 is undefined"));
  EXPECT_THAT(error_with({x}, {.order = 0}), Says("check_gradients", "order"));
  EXPECT_THAT(error_with({x}, {.masks = {x}}), Says("check_gradients", "boolean"));
  EXPECT_THAT(error_with({x}, {.step = 0.0}), Says("check_gradients", "step"));
  EXPECT_THAT(error_of([&] { (void)check_gradients(matmul, {x, noise({3})}); }), Says("matmul", "[3]"));
}

}  // namespace
}  // namespace ndtape::test
