// What a plan assumes, and what happens when that stops being so.

#include <thread>

#include "ndtape/testing.hpp"
#include "support/arrays.hpp"

namespace ndtape::test {
namespace {

using X = const NDArray&;
using ::testing::HasSubstr;

TEST(Guards, FollowEverySetterOfAnOptimiser) {
  const NDArray w = scalar(0.0);
  optim::SGD sgd({w}, {.learning_rate = 1});
  const auto step = compile([&](X gradient) { sgd.step({gradient}); });
  const auto change_of_weight = [&] {
    w.assign(0);
    step(scalar(8.0));
    return w.item<double>();
  };
  EXPECT_EQ(change_of_weight(), -8);
  sgd.set_clipping({.value = 4});
  EXPECT_EQ(change_of_weight(), -4);
  sgd.set_group({w}, {.rate_factor = 0.5});
  EXPECT_EQ(change_of_weight(), -2);
  sgd.set_schedule([](X count) { return count * 0 + 0.5; });
  EXPECT_EQ(change_of_weight(), -1);
  sgd = optim::SGD({w}, {.learning_rate = 2});
  EXPECT_EQ(change_of_weight(), -16);
  EXPECT_TRUE(step.explain(scalar(8.0)).compiled);
}

TEST(Guards, FollowAHandleHoweverItIsBoundAnew) {
  NDArray a = scalar(1.0), b = scalar(10.0), missing;
  std::vector<NDArray> list{scalar(100.0)};
  const auto f = compile([&] {
    const NDArray copy = a;
    return copy - b + list[0] + (missing.defined() ? missing : scalar(0.0));
  });
  EXPECT_THAT(f(), Are({91}));
  std::swap(a, b);
  EXPECT_THAT(f(), Are({109}));
  const NDArray old = a;
  a = scalar(20.0);
  EXPECT_THAT(f(), Are({119}));
  list = {scalar(200.0), scalar(0.0)};
  EXPECT_THAT(f(), Are({219}));
  missing = scalar(1000.0);
  EXPECT_THAT(f(), Are({1219}));
}

TEST(Guards, AreNotBrokenByOtherHandlesOrOtherPlans) {
  int traces = 0;
  const NDArray w = counting({2, 2});
  const auto f = compile([&](X x) { return ++traces, sum(x) * w(0); });
  for (int i = 0; i < 20; ++i) {
    NDArray other = w;
    other = transpose(w);
    f(ones({1 + i % 2}));
  }
  EXPECT_EQ(traces, 2);
}

TEST(Guards, LetGradientDescentByRebindingConverge) {
  NDArray w = scalar(0.0);
  const auto slope = compile([&](X target) { return 2 * (w - target); });
  for (int i = 0; i < 200; ++i) w = w - 0.1 * slope(scalar(1.0));
  EXPECT_THAT(w, AreNear({1}));
}

TEST(Guards, LeaveAFunctionThatChangesHandlesToRunAsItIs) {
  NDArray a = scalar(1.0), b = scalar(2.0);
  std::vector<NDArray> log;
  const auto swapping = compile([&] { return std::swap(a, b), a * 1; });
  const auto logging = compile([&](X x) { log.push_back(x * 2); });
  for (int i = 0; i < 30; ++i) {
    EXPECT_THAT(swapping(), Are({i % 2 == 0 ? 2.0 : 1.0}));
    logging(scalar(1.0 * i));
  }
  ASSERT_EQ(log.size(), 30U);
  EXPECT_THAT(log.back(), Are({58}));
  EXPECT_THAT(swapping.explain().reason, HasSubstr("binds a handle anew"));
  EXPECT_THAT(logging.explain(scalar(1.0)).reason, HasSubstr("keeps an array"));
}

TEST(Guards, CaptureStateThatIsMadeOnFirstUse) {
  const NDArray w = scalar(0.0);
  optim::SGD sgd({w}, {.learning_rate = 1});
  int traces = 0;
  const auto put_by = compile([&](X slope) { ++traces, sgd.accumulate([&] { return w * 2 + w * slope; }); });
  for (const double slope : {1, 2, 3, 6}) put_by(scalar(slope));
  sgd.step_accumulated();
  EXPECT_THAT(w, Are({-5}));
  EXPECT_EQ(traces, 2);
}

TEST(Guards, NeverReplayMemoryThatWasBorrowedDuringATrace) {
  double next = 0;
  const auto f = compile([&](X x) {
    const std::vector<double> table(1000, ++next);
    return max(borrow(table.data(), {1000})) * x;
  });
  for (const double expected : {2, 4, 6}) EXPECT_THAT(f(scalar(2.0)), Are({expected}));
  EXPECT_THAT(f.explain(scalar(2.0)).reason, HasSubstr("borrows"));
}

TEST(Guards, FollowLayersGraphsAndRunners) {
  nn::Linear layer(array({{2.0}}));
  Graph graph;
  graph.name("y", graph.placeholder("x", {1, 1}, DType::float64) * graph.variable("w", scalar(1.0)) +
                      graph.placeholder("shift", {}, DType::float64));
  graph.set("shift", scalar(0.0));
  Runner runner(graph, {.inputs = {"x", "shift"}});
  const auto f = compile([&](X x) {
    return layer(x) + graph["y"].eval({{"x", x}}) * 10 + runner.run({x, scalar(0.0)})[0] * 100;
  });
  const NDArray x = array({{1.0}});
  EXPECT_THAT(f(x), Are({112}));
  layer = nn::Linear(array({{3.0}}));
  EXPECT_THAT(f(x), Are({113}));
  graph.set("shift", scalar(1.0));
  EXPECT_THAT(f(x), Are({123}));
  runner.set_weights({{"w", scalar(4.0)}});
  EXPECT_THAT(f(x), Are({423}));
  EXPECT_TRUE(f.explain(x).compiled);
}

TEST(Guards, FollowAVariableThatIsFrozenLater) {
  Graph graph;
  graph.name("loss", graph.variable("w", scalar(0.0)) + graph.variable("v", scalar(0.0)));
  graph.mark_loss("loss");
  optim::SGD sgd(graph.parameters(), {.learning_rate = 1});
  const auto step = compile([&] { return sgd.minimize([&] { return graph.loss(); }); });
  step();
  graph.freeze({"w"});
  step();
  EXPECT_THAT(stack({graph.get("w"), graph.get("v")}), Are({-1, -2}));
  graph.unfreeze({"w"});
  step();
  EXPECT_THAT(stack({graph.get("w"), graph.get("v")}), Are({-2, -3}));
}

TEST(Guards, FollowAFoldedConstantHoweverOftenItChanges) {
  Graph graph;
  graph.name("y", graph.placeholder("x", {}, DType::float64) * square(graph.constant("c", scalar(0.0))));
  for (int c = 0; c < 20; ++c) {
    c % 2 == 0 ? graph.set("c", scalar(1.0 * c)) : (void)graph.get("c").assign(c);
    for (int run = 0; run < 3; ++run) EXPECT_THAT(graph["y"].eval({{"x", scalar(2.0)}}), Are({2.0 * c * c}));
  }
}

TEST(Guards, SeeWorkOnAnotherThread) {
  const NDArray w = scalar(1.0), total = scalar(0.0);
  const auto elsewhere = [](const auto& work) { std::thread(work).join(); };
  const auto from_argument = compile([&](X x) {
    NDArray y;
    elsewhere([&] { y = x * x; });
    return y + 1;
  });
  const auto from_captured = compile([&](X x) {
    NDArray y;
    elsewhere([&] { y = w * 2; });
    return y + x;
  });
  const auto reading = compile([&](X x) {
    double value = 0;
    elsewhere([&] { value = x.item<double>(); });
    return x * value;
  });
  const auto writing = compile([&](X x) { elsewhere([&] { total += x; }); });
  for (const double x : {1, 2, 3}) {
    w.assign(x);
    EXPECT_THAT(from_argument(scalar(x)), Are({x * x + 1}));
    EXPECT_THAT(from_captured(scalar(0.0)), Are({2 * x}));
    EXPECT_THAT(reading(scalar(x)), Are({x * x}));
    writing(scalar(x));
  }
  EXPECT_THAT(total, Are({6}));
}

TEST(Guards, GiveEachThreadDrawsOfItsOwn) {
  const auto draw = compile([] { return random::uniform({}, DType::float64); });
  constexpr int each = 2000;
  std::vector<double> drawn(std::size_t{4} * each);
  {
    std::vector<std::jthread> threads;
    for (int k = 0; k < 4; ++k) {
      threads.emplace_back([&, k] {
        for (int i = 0; i < each; ++i) drawn[k * each + i] = draw().item<double>();
      });
    }
  }
  std::ranges::sort(drawn);
  EXPECT_TRUE(std::ranges::unique(drawn).empty());
}

TEST(Guards, DoNotFreezeTheWayRoundAFailure) {
  const auto f = compile([](X x, X i) {
    try {
      return take(x, i, 0);
    } catch (const Error&) {
      return scalar(-1.0);
    }
  });
  EXPECT_THAT(f(counting({2}), scalar(5)), Are({-1}));
  EXPECT_THAT(f(counting({2}), scalar(1)), Are({1}));
}

}  // namespace
}  // namespace ndtape::test
