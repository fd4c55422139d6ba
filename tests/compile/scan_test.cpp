#include "ndtape/ndtape.hpp"
#include "ndtape/testing.hpp"
#include "support/arrays.hpp"
#include "support/temporary_folder.hpp"

namespace ndtape::test {
namespace {

using X = const NDArray&;
using List = std::vector<NDArray>;
using testing::AllClose;

/// The second call of a compiled function, which has to come from a small plan.
template <class F> NDArray planned(const F& f, X x) {
  const auto compiled = compile(f);
  compiled(x * 0.5);
  const PlanReport report = compiled.explain(x);
  EXPECT_TRUE(report.compiled && report.steps < 150) << report;
  return compiled(x);
}

/// A small recurrent network, with an integer in its state. With `plain` it is an ordinary loop.
NDArray recurrence(X w, LoopOptions options, bool plain = false) {
  const NDArray inputs = sin(counting({203, 3})) * w(0);
  const auto step = [&](List state, X x) {
    state[0] *= 0.5;
    const NDArray h = tanh(matmul(w, state[0]) + x * take(w(1), state[1] % 3, 0));
    return std::pair{List{h, state[1] + 1}, List{sum(h * x), h(range(1, 3))}};
  };
  List state{w(2).copy(), scalar(0)};
  if (!plain) {
    const auto [last, outputs] = scan(step, state, inputs, options);
    return sum(last[0]) + sum(outputs[0] * cos(counting({203}))) + sum(square(outputs[1]));
  }
  NDArray total = scalar(0.0);
  for (int i = 0; i < 203; ++i) {
    const int at = options.reverse ? 202 - i : i;
    const auto [next, outputs] = step({state[0].copy(), state[1]}, inputs(at));
    total = total + outputs[0] * std::cos(at) + sum(square(outputs[1]));
    state = next;
  }
  return total + sum(state[0]);
}

TEST(Scan, CarriesAStateAndStacksTheOutputs) {
  const auto step = [](X state, X x) { return std::pair{state * 2 + x, state * x}; };
  const auto [last, outputs] = scan(step, scalar(0.0), array({1.0, 2.0, 3.0}), {.reverse = true});
  EXPECT_THAT(last, Are({17}));
  EXPECT_THAT(outputs, Are({3}, {8, 6, 0}));
  const auto [same, nothing] = scan(step, array({4.0, 5.0}), counting({0}));
  EXPECT_THAT(same, Are({4, 5}));
  EXPECT_THAT(nothing, Are({0, 2}, {}));
}

TEST(Scan, RefusesWhatDoesNotFit) {
  const auto sums = [](X state, X x) { return std::pair{state + x, state}; };
  EXPECT_THAT(error_of([&] { scan(sums, scalar(0.0), counting({2, 3})); }), Says("scan", "becomes float64 [3]"));
  EXPECT_THAT(error_of([&] { compile([&](X x) { return scan(sums, zeros({}), x).first; })(counting({2})); }),
              Says("scan", "float32"));
  EXPECT_THAT(error_of([&] { scan(sums, scalar(0.0), scalar(1.0)); }), Says("scan", "rank 0"));
  const auto pairs = [](X state, const List&) { return std::pair{state, state}; };
  EXPECT_THAT(error_of([&] { scan(pairs, scalar(0.0), List{counting({2}), counting({3})}); }), Says("scan", "2 steps"));
  EXPECT_THAT(error_of([&] { scan(pairs, scalar(0.0), List{}); }), Says("scan", "needs an input"));
}

TEST(Scan, AgreesWithALoopUnderEveryTransformInAPlanOfOneStep) {
  const NDArray w = cos(counting({3, 3})) * 0.7, v = sin(counting({3, 3})), ws = stack({w, v});
  for (const LoopOptions options : {LoopOptions{}, {.reverse = true}, {.checkpoint = true}, {true, true}}) {
    const auto f = [&](X at) { return recurrence(at, options); };
    const auto loop = [&](X at) { return recurrence(at, options, true); };
    const NDArray slope = grad(loop)(w), product = hvp(loop, w, v).derivative;
    EXPECT_THAT(f(w), AllClose(loop(w)));
    EXPECT_THAT(grad(f)(w), AllClose(slope));
    EXPECT_THAT(planned(f, w), AllClose(loop(w)));
    EXPECT_THAT(planned(grad(f), w), AllClose(slope));
    EXPECT_THAT(planned([&](X at) { return jvp(f, at, v).derivative; }, w), AllClose(sum(slope * v)));
    EXPECT_THAT(planned(vmap(f), ws), AllClose(stack({loop(w), loop(v)})));
    EXPECT_THAT(planned(vmap(grad(f)), ws)(0), AllClose(slope));
    EXPECT_THAT(planned(grad(vmap(f)), ws)(0), AllClose(slope));
    if (options.checkpoint) {
      EXPECT_THAT(hvp(f, w, v).derivative, AllClose(product));
      continue;
    }
    EXPECT_THAT(planned([&](X at) { return hvp(f, at, v).derivative; }, w), AllClose(product));
    EXPECT_THAT(planned(grad([&](X at) { return sum(grad(f)(at) * v); }), w), AllClose(product));
    EXPECT_THAT(tensordot(planned(hessian(f), w), v, {2, 3}, {0, 1}), AllClose(product));
  }
}

TEST(Scan, KeepsOneHistoryOfAStateThatItHandsOn) {
  const auto f = [](X start) {
    const auto step = [](const List& s, X x) {
      return std::pair{List{sin(s[0]) * 1.5 - s[1] * s[1] * x, s[0]}, sum(s[1])};
    };
    const auto [last, sums] = scan(step, List{start, start * 0.5}, cos(counting({40})) * 0.3);
    return sum(last[1]) + sum(square(sums));
  };
  const NDArray x = cos(counting({1000})) * 0.3;
  EXPECT_THAT(planned(grad(f), x), AllClose(grad(f)(x)));
  const auto second = grad([&](X at) { return sum(grad(f)(at) * sin(counting({1000}))); });
  EXPECT_THAT(planned(second, x), AllClose(second(x)));
  EXPECT_LT(compile(grad(f)).explain(x).bytes, 60 * 8000);
}

TEST(Scan, WithCheckpointsKeepsTheSquareRootOfItsStates) {
  const auto bytes = [](bool checkpoint) {
    const auto f = [&](X start) {
      const auto step = [](X state, X) { return std::pair{sin(state), List{}}; };
      return scan(step, start, counting({2500}), {.checkpoint = checkpoint}).first;
    };
    return compile(grad(f)).explain(counting({100})).bytes;
  };
  EXPECT_GT(bytes(false), 2500 * 800);
  EXPECT_LT(bytes(true), 200 * 800);
}

TEST(Scan, DrawsWhatALoopDrawsAndItsGradientDrawsTheSame) {
  for (const bool reverse : {false, true}) {
    const auto f = [&](X rate) {
      const auto step = [&](X y, X x) {
        const NDArray next = y * rate * random::uniform({}, DType::float64) + x;
        return std::pair{next, next * random::normal({2}, DType::float64)};
      };
      return sum(scan(step, scalar(1.0), counting({30}), {.reverse = reverse}).second);
    };
    const auto compiled = compile(grad(f));
    for (const std::uint64_t seed : {1, 2}) {
      random::seed(seed);
      const NDArray expected = grad(f)(scalar(0.9)), next = random::uniform({});
      random::seed(seed);
      EXPECT_THAT(compiled(scalar(0.9)), AllClose(expected));
      EXPECT_THAT(random::uniform({}), AllClose(next));
    }
    EXPECT_LT(compiled.explain(scalar(0.9)).steps, 30);
  }
}

TEST(Scan, RunsAsALoopWhereItsBodyCannotBeOneOp) {
  const NDArray count = scalar(0.0);
  const auto writes = compile([&](X x) {
    return scan([&](X y, X v) { return std::pair{y + v, count += v}; }, x(0), x).first;
  });
  writes(counting({3}));
  EXPECT_THAT(writes(counting({3}) + 1), Are({7}));
  EXPECT_THAT(count, Are({9}));

  const auto bounces = [](X x) {
    const auto step = [](X y, X v) {
      return std::pair{cond(
                           y > 1, [&] { return y * -0.5; }, [&] { return y + v; }),
                       y};
    };
    return scan(step, scalar(0.0), x).first;
  };
  EXPECT_THAT(planned(bounces, array({2.0, 5.0, 4.0})), Are({3}));
  EXPECT_THAT(planned(grad(bounces), array({2.0, 5.0, 4.0})), Are({-0.5, 0, 1}));

  NDArray last;
  const auto keeps = [&](X x) { return scan([&](X y, X v) { return std::pair{last = y + v, y}; }, x(0), x).first; };
  EXPECT_THAT(error_of([&] { compile(keeps)(counting({3})); }), Says("compile", "scan assigns"));
}

TEST(Scan, InAGraphTakesAnyLengthAndIsSaved) {
  Graph built;
  const Variable x = built.placeholder("x", {-1}, DType::float64), rate = built.variable("rate", scalar(2.0));
  const auto [last, outputs] = scan(
      [&](X y, X v) {
        return std::pair{y * rate + v, y};
      },
      scalar(0.0), x, {.reverse = true, .checkpoint = true});
  built.name("last", last);
  built.name("outputs", outputs);
  const TemporaryFolder folder;
  built.save(folder / "scan.ndtape");
  const Graph graph = Graph::load(folder / "scan.ndtape");
  for (int run = 0; run < 3; ++run) {
    EXPECT_THAT(graph["outputs"].eval({{"x", array({1.0, 2.0, 3.0})}}), Are({8, 3, 0}));
    // It is the polynomial with these coefficients.
    const NamedArrays slopes = graph.gradients("last", {{"x", ones({5}, DType::float64)}});
    EXPECT_THAT(slopes.at("rate"), Are({49}));
    EXPECT_THAT(slopes.at("x"), Are({1, 2, 4, 8, 16}));
  }
  EXPECT_LT(graph.explain({"last"}, {{"x", counting({5000})}}).steps, 5);
  // Its arrays may be ordinary ones, and only its body use the graph.
  const NDArray power = scan([&](X y, X) { return std::pair{y * rate, y}; }, scalar(1.0), counting({10})).first;
  EXPECT_THAT(built.name("power", power).eval(), Are({1024}));
}

}  // namespace
}  // namespace ndtape::test
