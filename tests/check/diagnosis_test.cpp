#include "ndtape/ndtape.hpp"
#include "support/arrays.hpp"

namespace ndtape::test {
namespace {

using Arg = const NDArray&;
using Backward = std::function<NDArray(Arg, Arg, Arg)>;
using ::testing::AllOf;
using ::testing::HasSubstr;

NDArray noise(const Shape& shape, DType dtype = DType::float64) { return random::Generator(7).normal(shape, dtype); }

/// The report on an op with this backward, between two ops that are right.
std::string report_on(NDArray (*forward)(Arg), const Backward& backward, const NDArray& x = noise({3, 3})) {
  const CustomOp op = custom_op("suspect", forward, backward);
  const GradCheck report = check_gradients([&](Arg v) { return sin(op(v * 2)); }, {x});
  EXPECT_FALSE(report.ok());
  EXPECT_EQ(report.culprit(), "suspect");
  return to_string(report);
}

NDArray cubed(Arg x) { return x * x * x; }

TEST(Diagnosis, GivesTheCountTheCulpritsPlaceAndTheWorstEntry) {
  EXPECT_THAT(
      report_on(cubed, [](Arg g, Arg, Arg x) { return g * x * x * 2; }),
      ::testing::MatchesRegex("gradient check failed: 9 of 9 entries of input 0 are wrong\n"
                              "  culprit  suspect \\(op 2 of 3\\), input 0: its gradient is 0.667 times the true one\n"
                              "  worst    \\[., .\\]  tape [-0-9.]+  numerical [-0-9.]+ ± .e-[0-9]+"));
}

TEST(Diagnosis, RecognisesCommonMistakes) {
  EXPECT_THAT(report_on(cubed, [](Arg g, Arg, Arg x) { return g * x * x * -3; }), HasSubstr("has the wrong sign"));
  EXPECT_THAT(report_on(cubed, [](Arg g, Arg, Arg x) { return g * x * x * 3.0003; }), HasSubstr("is 1.0001 times"));
  EXPECT_THAT(report_on(cubed, [](Arg g, Arg, Arg) { return g * 0; }), HasSubstr("is all zeros"));
  EXPECT_THAT(report_on(cubed, [](Arg, Arg, Arg x) { return x * x * 3; }), HasSubstr("ignores the upstream gradient"));
  EXPECT_THAT(report_on(
                  cubed, [](Arg g, Arg y, Arg x) { return g * y / x * 3; }, array({0.0, 1.0})),
              HasSubstr("is NaN"));
  EXPECT_THAT(report_on(
                  cubed,
                  [](Arg g, Arg, Arg x) {
                    return g * x * x * 3 * array({1, 1, 0});
                  },
                  noise({3})),
              HasSubstr("is wrong at [2]"));
  EXPECT_THAT(report_on(
                  cubed, [](Arg g, Arg, Arg x) { return conj(g) * x * x * 3; }, noise({3}, DType::complex128) * 0.2),
              HasSubstr("conjugate"));
}

TEST(Diagnosis, RecognisesAMissingTranspose) {
  EXPECT_THAT(report_on(transpose, [](Arg g, Arg, Arg) { return g; }), HasSubstr("is transposed"));
  EXPECT_THAT(report_on(
                  transpose, [](Arg g, Arg, Arg x) { return reshape(g, x.shape()); }, noise({2, 3})),
              HasSubstr("is transposed"));
  EXPECT_THAT(report_on(
                  transpose, [](Arg g, Arg, Arg) { return g; }, noise({2, 3})),
              HasSubstr("has shape [3, 2], and that input has [2, 3]"));
}

TEST(Diagnosis, RecognisesABroadcastThatIsNotSummed) {
  const auto spread = [](Arg x) { return x * ones({4, 1}, DType::float64); };
  EXPECT_THAT(report_on(
                  spread, [](Arg g, Arg, Arg) { return g(0); }, noise({3})),
              HasSubstr("not summed over the broadcast: it takes one of the 4"));
  EXPECT_THAT(report_on(
                  spread, [](Arg g, Arg, Arg) { return mean(g, 0); }, noise({3})),
              HasSubstr("not summed over the broadcast: it averages the 4"));
}

TEST(Diagnosis, CatchesARuleThatOnlyFailsForNegativeUpstreamGradients) {
  const CustomOp op = custom_op("guided", positive, [](Arg g, Arg, Arg) { return relu(g); });
  EXPECT_EQ(check_gradients(op, {noise({20})}).culprit(), "guided");
}

TEST(Diagnosis, NamesTheOpsOwnInput) {
  const CustomOp op = custom_op("ratio", divide, [](Arg g, Arg y, Arg, Arg b) { return std::pair(g / b, g * y / b); });
  EXPECT_THAT(to_string(check_gradients([&](Arg x) { return op(scalar(2.0), exp(x)); }, {noise({3})})),
              AllOf(HasSubstr("of input 0 are wrong"),
                    HasSubstr("ratio (op 2 of 2), input 1: its gradient has the wrong sign")));
}

TEST(Diagnosis, BlamesTheOneCallOfAnOpThatMeetsItsFault) {
  const CustomOp op = custom_op("magnitude", abs, [](Arg g, Arg, Arg) { return g; });
  EXPECT_THAT(to_string(check_gradients([&](Arg x) { return op(op(op(x)) - 10); }, {array({1.0})})),
              HasSubstr("magnitude (op 4 of 4)"));
}

TEST(Diagnosis, NamesAStopGradientOrAnUntrackedCopy) {
  const GradCheck stopped = check_gradients([](Arg x) { return x * stop_gradient(sin(x)); }, {noise({3})});
  EXPECT_EQ(stopped.culprit(), "stop_gradient");
  EXPECT_THAT(to_string(stopped), HasSubstr("op 2 of 3"));
  const GradCheck copied = check_gradients([](Arg x) { return x * array(exp(x).to_vector<double>()); }, {noise({3})});
  EXPECT_EQ(copied.culprit(), "untracked copy");
  EXPECT_THAT(to_string(copied), HasSubstr("after exp (op 1)"));
}

TEST(Diagnosis, PrefersAWrongOpToAHarmlessStopGradient) {
  const CustomOp op = custom_op("halved", positive, [](Arg g, Arg, Arg) { return g / 2; });
  EXPECT_EQ(check_gradients([&](Arg x) { return softmax(op(x - stop_gradient(max(x)))); }, {noise({3})}).culprit(),
            "halved");
}

TEST(Diagnosis, BlamesNobodyForKinksThatCancel) {
  const GradCheck report = check_gradients([](Arg x) { return relu(x) - relu(-x); }, {array({0.0})});
  EXPECT_FALSE(report.ok());
  EXPECT_EQ(report.culprit(), "");
  EXPECT_THAT(to_string(report), HasSubstr("kinks that cancel"));
}

TEST(Diagnosis, ReportsAnOpWithoutARule) {
  const GradCheck report = check_gradients(custom_op("no_rule", cubed), {noise({2}, DType::float32)});
  EXPECT_EQ(report.culprit(), "no_rule");
  EXPECT_THAT(to_string(report), HasSubstr("no gradient rule"));
}

}  // namespace
}  // namespace ndtape::test
