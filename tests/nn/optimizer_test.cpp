#include "ndtape/ndtape.hpp"
#include "support/gradients.hpp"

namespace ndtape::test {
namespace {

// The expected values are those of torch.optim, in float64, after five steps on this loss.
template <class Optimizer, class Options>
NDArray after_five_steps(const Options& options, const NDArray& w = array({1.0, -2.0})) {
  Optimizer optimizer({w}, options);
  for (int step = 0; step < 5; ++step) optimizer.minimize([&] { return sum(square(abs(w - 0.5)) * square(abs(w))); });
  return w;
}

TEST(SGD, FollowsPyTorch) {
  using optim::SGD, optim::SGDOptions;
  EXPECT_THAT(after_five_steps<SGD>(SGDOptions{.learning_rate = 0.01}),
              AreNear({0.9336451333757936, -0.9725640207327817}));
  EXPECT_THAT(after_five_steps<SGD>(SGDOptions{.learning_rate = 0.01, .momentum = 0.9, .weight_decay = 0.1}),
              AreNear({0.8175590406872351, 0.8139872823057336}));
  EXPECT_THAT(after_five_steps<SGD>(SGDOptions{.learning_rate = 0.01, .momentum = 0.5, .nesterov = true}),
              AreNear({0.8877106356993957, -0.5704490593296313}));
}

TEST(Adam, FollowsPyTorch) {
  using optim::Adam, optim::AdamOptions;
  EXPECT_THAT(after_five_steps<Adam>(AdamOptions{}), AreNear({0.9950019210220852, -1.9950005866432026}));
  EXPECT_THAT(after_five_steps<Adam>(
                  AdamOptions{.learning_rate = 0.1, .beta1 = 0.8, .beta2 = 0.9, .epsilon = 0.01, .weight_decay = 0.1}),
              AreNear({0.5624929409710749, -1.5111049265848833}));
  const NDArray z = after_five_steps<Adam>(AdamOptions{.learning_rate = 0.1}, array({std::complex<double>(1, 2)}));
  EXPECT_THAT(concat({real(z), imag(z)}), AreNear({0.5275466916281649, 1.5138703574875456}));
}

TEST(Adam, MovesAHalfParameterWhoseSquaredGradientWouldUnderflow) {
  const NDArray w = ones({1}, DType::float16);
  optim::Adam({w}, {.learning_rate = 0.25}).step({full({1}, 1e-4, DType::float16)});
  EXPECT_THAT(w, Are({0.75}));
}

TEST(Optimizer, StepsASharedParameterOnce) {
  const NDArray w = ones({2, 2}, DType::float64);
  optim::SGD sgd({w, w, transpose(w)}, {.learning_rate = 0.5});
  EXPECT_THAT(sgd.minimize([&] { return sum(w * counting({2, 2})); }), Are({6}));
  EXPECT_THAT(w, Are({1, 0.5, 0, -0.5}));
}

TEST(Optimizer, TakesANewLearningRateAndLeavesTheGradientsAlone) {
  const NDArray w = zeros({1}), gradient = ones({1});
  optim::SGD sgd({w});
  sgd.set_learning_rate(2);
  sgd.step({gradient});
  EXPECT_EQ(sgd.learning_rate(), 2);
  EXPECT_THAT(w, Are({-2}));
  EXPECT_THAT(gradient, Are({1}));
}

TEST(Optimizer, ChangesNothingWhereOneGradientDoesNotFit) {
  const NDArray a = ones({2}), b = ones({3});
  optim::Adam adam({a, b});
  EXPECT_THAT(error_of([&] { adam.step({ones({2}), ones({1})}); }), Says("Adam", "gradient 1 is float32 [1]"));
  EXPECT_THAT(error_of([&] { adam.step({ones({2})}); }), Says("Adam", "2 parameters and 1 gradients"));
  EXPECT_THAT(a, Are({1, 1}));
}

TEST(Optimizer, NamesABadOptionOrParameter) {
  EXPECT_THAT(error_of([] { optim::Adam({ones({1})}, {.beta2 = 1}); }), Says("Adam", "beta2"));
  EXPECT_THAT(error_of([] { optim::SGD({ones({1})}, {.learning_rate = -1}); }), Says("SGD", "learning_rate"));
  EXPECT_THAT(error_of([] { optim::SGD({ones({1})}, {.nesterov = true}); }), Says("SGD", "nesterov"));
  EXPECT_THAT(error_of([] { optim::SGD({array({1})}); }), Says("SGD", "int32"));
  EXPECT_THAT(error_of([] { optim::SGD({broadcast_to(scalar(1.0), {2})}); }), Says("SGD", "cannot be written"));
}

TEST(Optimizer, IsNotRecordedByTheReusableTapeThatFeedsIt) {
  const NDArray w = scalar(8.0);
  optim::SGD sgd({w}, {.learning_rate = 0.25});
  Tape tape({.reusable = true});
  tape.watch(w);
  for (int step = 0; step < 3; ++step) sgd.step({tape.gradient(w * w, w)});
  EXPECT_THAT(w, Are({1}));
}

TEST(Optimizer, IsRecordedByATapeThatFollowsItsGradients) {
  // Two steps from 0 towards a target t, each halfway, end at 0.75 t.
  const auto trained = [](const NDArray& target) {
    NDArray w = scalar(0.0);
    optim::SGD sgd({w}, {.learning_rate = 0.25});
    for (int step = 0; step < 2; ++step) sgd.minimize([&] { return square(w - target); });
    return w;
  };
  EXPECT_THAT(gradient_of(trained, scalar(4.0)), Are({0.75}));
}

}  // namespace
}  // namespace ndtape::test
