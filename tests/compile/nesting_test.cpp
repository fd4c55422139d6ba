// Random programs under every nesting of the transforms, held to plain eager code.

#include <random>

#include "ndtape/testing.hpp"
#include "support/random_program.hpp"
#include "support/seeds.hpp"

namespace ndtape::test {
namespace {

using X = const NDArray&;
using Function = std::function<NDArray(X)>;

/// What a program captures. Its caller changes all of it between calls.
struct Captured {
  NDArray weight = sin(counting({3, 4})), rebound = cos(counting({4})), calls = scalar(0.0), made_on_first_use;
  nn::Dropout dropout{0.25};
};

const CustomOp& raw_cube() {
  static const CustomOp op = custom_op(
      "raw_cube",
      [](X x) {
        std::vector<double> y = values(x);
        for (double& each : y) each *= each * each;
        return array(y, x.shape());
      },
      [](X g, X, X x) { return 3 * g * x * x; });
  return op;
}

/// One stage from [3, 4] to [3, 4]. The first few kinds have no control flow, draws or writes to captured arrays.
constexpr unsigned straight_kinds = 4, all_kinds = 12;

NDArray stage(unsigned kind, std::uint64_t seed, X x, Captured& captured) {
  switch (kind) {
    case 0:
      return tanh(x * captured.weight + captured.rebound);
    case 1: {
      const NDArray all = RandomProgram(seed, {x.copy(), captured.weight.copy()}).run();
      return sin(reshape(all(range(0, 12)), {3, 4}) + mean(all));
    }
    case 2:
      return raw_cube()(sin(x));
    case 3: {
      const NDArray y = x * 2;
      y(array({0, 2, 0})) += take(x, array({1, 1, 2}), 0);
      y(array({1})) = captured.rebound;
      return sin(y);
    }
    case 4:
      return cond(
          sum(x) > 0, [&] { return sin(x) * captured.weight; }, [&] { return x; });
    case 5: {
      const auto unsettled = [](X, X left) { return left > 0; };
      const auto step = [&](X y, X left) {
        return std::pair(cond(
                             y(0, 0) > 0, [&] { return cos(y); }, [&] { return y + captured.rebound; }),
                         left - 1);
      };
      return while_loop(unsettled, step, {x, floor(2 + 2 * sin(3 * x(1, 1)))})[0];
    }
    case 6:
      return x + sum(square(x(x > 0.25))) / 4;
    case 7:
      return captured.dropout(x) + random::normal({4}, DType::float64) / 4;
    case 8:
      captured.calls += 1;
      return x + sin(captured.calls);
    case 9: {
      const NDArray tally = zeros({2}, DType::float64);
      const auto counted = [&](int which) {
        return [&, which] { return tally(which) += 1, captured.calls += 1, x / 2; };
      };
      return cond(x(0, 1) > 0, counted(0), counted(1)) + tally(0);
    }
    case 10:
      if (!captured.made_on_first_use.defined()) captured.made_on_first_use = ones({4}, DType::float64);
      return x * captured.made_on_first_use;
    default:
      return cond(
          x(2, 2) > 0, [&] { return x * random::uniform({}, DType::float64); }, [&] { return -x; });
  }
}

enum class Transform : std::uint8_t { compile, grad, checkpoint, record, taped };

/// With `plain`, only what changes the function's meaning is applied.
Function transformed(const Function& f, Transform transform, bool plain) {
  if (transform == Transform::grad) return grad([f](X x) { return sin(f(x)); });
  if (plain) return f;
  if (transform == Transform::compile) return compile(f);
  if (transform == Transform::checkpoint) return checkpoint(f);
  if (transform == Transform::taped) {
    return [f](X x) {
      Tape tape;
      tape.watch(x);
      return f(x);
    };
  }
  return [f](X x) {
    const NDArray example = cos(counting({3, 4}));
    Recorder recorder;
    recorder.input("x", example);
    recorder.output("y", f(example));
    return recorder.finish()["y"].eval({{"x", x}});
  };
}

/// Every result and, at the end, the captured state and the generator's.
std::vector<NDArray> history(std::uint64_t seed, bool plain) {
  std::mt19937_64 choice(seed);
  std::vector<Transform> nesting;
  for (auto depth = 1 + choice() % 3; depth > 0; --depth) {
    const auto next = static_cast<Transform>(choice() % 5);
    nesting.push_back(next == Transform::record && std::ranges::count(nesting, next) > 0 ? Transform::compile : next);
  }
  const bool records = std::ranges::count(nesting, Transform::record) > 0;
  if (!records && seed % 2 == 0) nesting.push_back(Transform::compile);
  std::vector<unsigned> kinds(3);
  for (unsigned& kind : kinds) kind = static_cast<unsigned>(choice() % (records ? straight_kinds : all_kinds));

  Captured captured;
  Function f = [&](NDArray x) {
    for (const unsigned kind : kinds) x = stage(kind, seed, x, captured);
    return x;
  };
  for (const Transform transform : nesting) f = transformed(f, transform, plain);

  random::seed(seed);
  random::Generator inputs(seed + 1);
  std::vector<NDArray> seen;
  for (int call = 0; call < 8; ++call) {
    seen.push_back(f(inputs.normal({3, 4}, DType::float64)));
    switch (choice() % 6) {
      case 0:
        captured.weight(1) += 0.5;
        break;
      case 1:
        captured.rebound = captured.rebound * 0.5 + 0.25;
        break;
      case 2:
        captured.dropout.train(!captured.dropout.training());
        break;
      case 3:
        if (captured.made_on_first_use.defined()) captured.made_on_first_use *= 0.5;
        break;
      default:
        break;
    }
  }
  seen.insert(seen.end(), {captured.calls, captured.weight, random::uniform({2}, DType::float64)});
  return seen;
}

TEST(Transforms, GiveWhatEagerCodeGivesInEveryNesting) {
  for (std::uint64_t seed = 0; seed < 300 * seed_count(); ++seed) {
    const std::vector<NDArray> expected = history(seed, true);
    std::vector<NDArray> found;
    ASSERT_EQ(error_of([&] { found = history(seed, false); }), "no error") << "seed " << seed;
    for (std::size_t i = 0; i < found.size(); ++i)
      ASSERT_THAT(found[i], testing::AllClose(expected[i], {1e-9, 1e-9})) << "seed " << seed << ", array " << i;
  }
}

}  // namespace
}  // namespace ndtape::test
