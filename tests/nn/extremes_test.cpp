#include <cmath>
#include <limits>

#include "ndtape/testing.hpp"
#include "support/gradients.hpp"

namespace ndtape::test {
namespace {

using testing::AllClose;
using Arg = const NDArray&;

constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();
constexpr double endless = std::numeric_limits<double>::infinity();

class Extremes : public ::testing::TestWithParam<Backend> {
  BackendScope scope_{GetParam()};
};
INSTANTIATE_TEST_SUITE_P(OnEachBackend, Extremes, ::testing::Values(Backend::cpu, Backend::reference));

using Function = NDArray (*)(Arg);
const Function norms[] = {
    [](Arg x) { return layer_norm(x, {}, {}, {.epsilon = 0}); }, [](Arg x) { return standardize(x); },
    [](Arg x) { return flatten(group_norm(expand_dims(x, 0), 1, {}, {}, {.epsilon = 0})); },
    [](Arg x) { return flatten(batch_norm(expand_dims(x, 1), {}, {}, {}, {}, {.training = true, .epsilon = 0})); }};

TEST_P(Extremes, LeaveNormalisationsAndTheirGradientsAsTheyAreAtAScaleOf1) {
  const NDArray x = array({3.F, -3.F, -3.F, 1.F}), weights = array({1.F, 2.F, -1.F, 3.F});
  for (const Function norm : norms) {
    const auto gradient = [&](Arg at) { return gradient_of([&](Arg v) { return norm(v) * weights; }, at); };
    for (const double scale : {0x1p126, 1e30, 1e-30}) {
      EXPECT_THAT(norm(x * scale), AllClose(norm(x), {0, 1e-6})) << scale;
      EXPECT_THAT(gradient(x * scale) * scale, AllClose(gradient(x), {0, 2e-6})) << scale;
    }
    EXPECT_THAT(norm(x * 64 + 1e9), AllClose(norm(x), {0, 1e-6}));
    for (const float value : {12345.678F, 3e38F}) EXPECT_THAT(normmax(norm(full({63}, value))), Are({0}));
  }
  EXPECT_THAT(rms_norm(array({1e30F, -1e30F})), AreNear({1, -1}, 1e-6));
}

TEST_P(Extremes, LeaveARunningVarianceFiniteWhereItFits) {
  const nn::BatchNorm narrow(1, {}, {.dtype = DType::float16}), single(1);
  EXPECT_EQ(narrow(array({{300.0}, {-300.0}}, DType::float16)).dtype(), DType::float16);
  EXPECT_THAT(narrow.state().at("running_var"), Are({18000}));
  single(array({{3e19F}, {-3e19F}}));
  EXPECT_THAT(single.state().at("running_var"), AreNear({1.8e38}, 1e32));
}

TEST_P(Extremes, GiveARowOfMinusInfinitiesProbabilitiesOf0) {
  for (const std::int64_t classes : {2, 50}) {
    const NDArray x = zeros({2, classes}, DType::float64), labels = array({0, 0});
    x(0) = -endless;
    EXPECT_THAT(sum(softmax(x), 1), AreNear({0, 1}));
    EXPECT_THAT(sum(softmax(transpose(x), 0), 0), AreNear({0, 1}));
    EXPECT_THAT(max(log_softmax(x)(0)), Are({-endless}));
    EXPECT_THAT(sum(gradient_of([](Arg v) { return logsumexp(v, 1); }, x), 1), AreNear({0, 1}));
    const auto entropy = [&](Arg v) { return loss::cross_entropy(v, labels, {.reduction = Reduction::none}); };
    EXPECT_THAT(entropy(x), AreNear({endless, std::log(classes)}));
    EXPECT_THAT(sum(gradient_of(entropy, x), 1), AreNear({-1, 0}));
  }
}

TEST_P(Extremes, StayOutOfLossesWhereTheyDoNotCount) {
  const NDArray logits = array({{-endless, 0.0, 1.0}});
  for (const auto distil : {loss::cross_entropy, loss::kl_divergence}) {
    const auto by_teacher = [&](Arg student) {
      return gradient_of([&](Arg t) { return distil(log_softmax(student), softmax(t), {}); }, student * 2);
    };
    EXPECT_THAT(by_teacher(logits), AllClose(pad(by_teacher(array({{0.0, 1.0}})), {0, 1}, {0, 0})));
  }
  const NDArray x = array({{not_a_number, 1.0}, {0.5, 0.5}}), weights = array({0.0, 2.0});
  const auto weighted = [&](Arg v) {
    return loss::cross_entropy(
        v, x, {.weights = weights, .reduction = Reduction::mean_by_weight, .class_weights = ones({2})});
  };
  EXPECT_THAT(weighted(x), AreNear({std::log(2)}));
  EXPECT_THAT(gradient_of(weighted, x), AreNear({0, 0, 0, 0}));
}

TEST_P(Extremes, LeaveTheMeanOfALossFiniteWhereItFits) {
  EXPECT_THAT(loss::mse(array({0x1p64F, 0.F, 0.F, 0.F}), zeros({4})), Are({0x1p126}));
  EXPECT_THAT(loss::l1(full({4}, 0x1p127F), zeros({4}), {.mask = arange(4) < 2}), Are({0x1p127}));
}

TEST_P(Extremes, InMaskedKeysAndValuesReachNeitherAttentionNorItsGradients) {
  random::Generator generator(2);
  const NDArray clean = generator.normal({3, 4, 2}, DType::float64), spoiled = clean.copy();
  spoiled(all(), 3) = array({not_a_number, endless});
  const NDArray mask = arange(4) < 3;
  for (const AttentionOptions& options :
       {AttentionOptions{.mask = mask}, {.causal = true}, {.mask = mask, .dropout = 0.25}}) {
    const auto attend = [&](Arg x) {
      random::seed(1);
      return NDArray(attention(x(0), x(1), x(2), options)(range(none, 3)));
    };
    const auto slopes = [&](Arg x) { return gradient_of([&](Arg v) { return square(attend(v)); }, x); };
    EXPECT_THAT(attend(spoiled), AllClose(attend(clean)));
    EXPECT_THAT(slopes(spoiled), AllClose(slopes(clean)));
    if (options.causal) continue;
    EXPECT_THAT(gradient_of(slopes, stack({clean(0), spoiled(1), spoiled(2)})), AllClose(gradient_of(slopes, clean)));
  }
  EXPECT_TRUE(all(isnan(attention(zeros({1, 2}), spoiled(1), clean(2)))));
  EXPECT_THAT(attention(clean(0, range(0, 1)), clean(1), spoiled(2)), Are({not_a_number, endless}));
}

TEST_P(Extremes, InScoresDoNotOverflowAttention) {
  const NDArray keys = array({{1e20F}, {2e20F}}), values = array({{3.F}, {5.F}});
  EXPECT_THAT(attention(array({{1e20F}}), keys, values), Are({5}));
  EXPECT_THAT(attention(array({{-1e20F}}), keys, values), Are({3}));
}

TEST_P(Extremes, InPaddingReachNoWeightOfATransformer) {
  const nn::TransformerEncoderLayer layer(4, 2);
  const auto gradients = [&](double padding) {
    const NDArray x = sin(counting({1, 3, 4}, DType::float32));
    x(0, 2) = padding;
    Tape tape;
    tape.watch(layer.parameters());
    return tape.gradient(sin(layer(x, {.key_mask = array({{1, 1, 0}})})(0, range(none, 2))), layer.parameters());
  };
  const std::vector<NDArray> found = gradients(not_a_number), expected = gradients(1);
  for (std::size_t i = 0; i < found.size(); ++i) EXPECT_THAT(found[i], AllClose(expected[i], {0, 1e-5})) << i;
}

}  // namespace
}  // namespace ndtape::test
