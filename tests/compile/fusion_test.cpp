#include <fstream>
#include <limits>
#include <random>

#include "ndtape/ndtape.hpp"
#include "ndtape/testing.hpp"
#include "support/arrays.hpp"
#include "support/seeds.hpp"
#include "support/simd_targets.hpp"

namespace ndtape::test {
namespace {

using X = const NDArray&;
using List = std::vector<NDArray>;
using testing::AllClose;

constexpr double infinity = std::numeric_limits<double>::infinity();

/// A replay, on other values than the trace's.
template <class F> auto replayed(const F& f, const List& x) {
  const auto compiled = compile(f);
  List other;
  for (const NDArray& one : x) other.push_back(ones_like(one));
  compiled(other);
  EXPECT_TRUE(compiled.explain(x).compiled);
  return compiled(x);
}

/// Random ops on arrays of related shapes: broadcasts, shifted views, stacks, writes to parts, and reductions.
class RandomLoops {
 public:
  RandomLoops(std::uint64_t seed, List inputs) : generator_(seed), pool_(std::move(inputs)) {}

  List run() {
    for (int step = 0; step < 25; ++step) pool_.push_back(next(pick()));
    return {pool_.back(), pick(), pick(), pool_[pool_.size() - 2]};
  }

 private:
  int below(std::int64_t limit) { return static_cast<int>(generator_() % static_cast<std::uint64_t>(limit)); }
  NDArray pick() { return pool_[pool_.size() - 1 - below(below(2) == 0 ? 3 : std::ssize(pool_))]; }
  NDArray partner(X x) {
    for (int tries = 0; tries < 8; ++tries) {
      if (NDArray other = pick(); detail::broadcasts_to(other.shape(), x.shape())) return other;
    }
    return flip(x);
  }

  NDArray next(X x) {
    const NDArray y = partner(x);
    const int axis = x.rank() > 0 ? below(x.rank()) : -1, kind = below(axis < 0 ? 4 : 14);
    if (kind < 4) return kind == 0 ? x * y : kind == 1 ? sin(x - y) : kind == 2 ? maximum(x, y) + 1 : x / (y * y + 1);
    const ReduceOptions options{.keepdims = below(2) == 0};
    if (kind < 8)
      return kind == 4   ? mean(x, axis, options)
             : kind == 5 ? max(x, axis, options)
             : kind == 6 ? mean(x) + x
                         : swapaxes(x, axis, -1) * 0.5;
    const NDArray along = moveaxis(x, axis, 0);
    if (kind == 8) return along.shape()[0] > 1 ? along(range(1, none)) - along(range(0, -1)) : along(0);
    if (kind == 9) return x.size() < 3000 ? stack({x, -x, x * y}, axis) : along(-1);
    if (kind == 10) return flatten(x) * 2;
    NDArray z = kind == 11 ? zeros_like(x) : x.copy();
    moveaxis(z, axis, 0)(range(0, none, 2)) += along(0);
    moveaxis(z, axis, 0)(-1) *= 0.5;
    if (kind == 13) z -= y;
    return z;
  }

  std::mt19937_64 generator_;
  List pool_;
};

TEST(Fusion, GivesWhatRandomProgramsGiveOpByOp) {
  const Shape shapes[] = {{37, 3}, {21, 21, 2}, {2, 300}, {4, 3}, {1100, 18}, {19, 4, 33}};
  for_each_simd_target([&] {
    for (std::uint64_t seed = 0; seed < 60 * seed_count(); ++seed) {
      SCOPED_TRACE(seed);
      random::Generator generator(seed);
      const Shape& shape = shapes[seed % 6];
      const DType dtype = seed % 5 == 0 ? DType::float32 : DType::float64;
      const List x{generator.normal(shape, dtype), generator.normal({shape[-1]}, dtype),
                   generator.normal(shape, dtype)};
      const auto f = [&](const List& at) {
        List results = RandomLoops(seed, at).run();
        if (dtype == DType::float32) return results;
        const auto loss = [&](const List& v) { return sum(sin(RandomLoops(seed, v).run()[0])); };
        for (const NDArray& slope : grad(loss)(at)) results.push_back(slope);
        return results;
      };
      const List expected = f(x), found = replayed(f, x);
      const double tolerance = dtype == DType::float32 ? 1e-3 : 1e-9;
      for (std::size_t i = 0; i < found.size(); ++i)
        ASSERT_THAT(found[i], AllClose(expected[i], {tolerance, tolerance}));
    }
  });
}

TEST(Fusion, KeepsTheBitsOfEveryElementwiseOpOnSpecialValues) {
  const NDArray special = array({0.0, -0.0, 1.0, -1.0, 0.3, -2.5, 1e-40, 1e300, infinity, -infinity, std::nan("")});
  const char* const names[] = {"add",
                               "subtract",
                               "multiply",
                               "divide",
                               "negative",
                               "abs",
                               "square",
                               "sqrt",
                               "reciprocal",
                               "maximum",
                               "minimum",
                               "relu",
                               "equal",
                               "relu_gradient",
                               "chain_multiply",
                               "chain_divide",
                               "guarded_multiply",
                               "tanh_gradient",
                               "less",
                               "not_equal",
                               "less_equal",
                               "greater",
                               "sigmoid_gradient",
                               "greater_equal",
                               "isfinite",
                               "isnan",
                               "exp"};
  const auto f = [&](const List& x) {
    List results;
    for (const char* name : names) {
      const Op& op = find_op(name);
      const NDArray y = op.run({x.begin(), x.begin() + definition_of(op).arity.least})[0];
      results.push_back(y.dtype() == DType::boolean ? where((!y) | (y & (x[2] > 0)), x[0], y.astype(x[0].dtype())) : y);
      results.push_back(y == y);
    }
    return results;
  };
  const auto expect_same = [](const List& found, const List& expected) {
    for (std::size_t i = 0; i < found.size(); ++i) {
      ASSERT_THAT(found[i], AllClose(expected[i], {0, 0})) << i / 2;
      if (i % 2 == 0) {
        ASSERT_TRUE(all((signbit(found[i]) == signbit(expected[i])) | isnan(found[i])).item<bool>()) << i / 2;
      }
    }
  };
  for_each_simd_target([&] {
    for (const DType dtype : {DType::float32, DType::float64}) {
      List x = meshgrid({special, special, special});
      for (NDArray& one : x) one = flatten(one).astype(dtype);
      expect_same(replayed(f, x), f(x));
      const auto on_numbers = compile(f);
      for (std::int64_t i = 0; i < x[0].size(); i += 13) {
        const List numbers{x[0](i), x[1](i), x[2](i)};
        expect_same(on_numbers(numbers), f(numbers));
      }
    }
  });
}

TEST(Fusion, KeepsMoreValuesThanThereAreRegisters) {
  const auto f = [](const List& x) {
    List powers{x[0]};
    for (int i = 0; i < 90; ++i) powers.push_back(powers.back() * x[0] + 0.01);
    NDArray total = x[0];
    for (int i = 90; i >= 0; --i) total = total * powers[i] + powers[90 - i];
    return total;
  };
  for_each_simd_target([&] {
    for (const Shape& shape : {Shape{}, Shape{77}}) {
      const List x{cos(counting(shape) + 1) * 0.5};
      EXPECT_THAT(replayed(f, x), AllClose(f(x), {0, 0}));
    }
  });
}

TEST(Fusion, KeepsASumInRangeAndAccurate) {
  for (const auto& [dtype, large] : {std::pair{DType::float32, 3e38}, {DType::float64, 1.5e308}}) {
    for (const std::int64_t length : {4, 400}) {
      const NDArray row = concat({full({length / 2}, large, dtype), full({length / 2}, -large, dtype)});
      const NDArray x = tile(row, {50, 1});
      const List found = replayed([](const List& v) { return List{sum(-v[0], 1), mean(abs(v[0]), 0)}; }, {x});
      EXPECT_THAT(found[0], AllClose(zeros({50}, dtype), {0, large * 1e-5}));
      EXPECT_THAT(found[1], AllClose(full({length}, large, dtype)));
    }
  }
  const auto columns = [](const List& v) { return sum(v[0] * v[1], 0); };
  EXPECT_THAT(replayed(columns, {full({200'000, 1}, 0.1), ones({64}, DType::float64)}),
              AllClose(full({64}, 20'000.0), {1e-13, 0}));
  EXPECT_THAT(replayed(columns, {full({200'000, 1}, 0.1F), ones({64})}), AllClose(full({64}, 20'000.F), {1e-6, 0}));
}

TEST(Fusion, GivesTheSameBitsFromTheFirstCallOn) {
  const auto f = compile([](X x) { return sum(exp(x) * x, 0); });
  const NDArray x = sin(counting({3000, 40}, DType::float32)), first = f(x);
  EXPECT_THAT(f(x), AllClose(first, {0, 0}));
}

TEST(Fusion, StoresNeitherPairwiseDifferencesNorTheirGradient) {
  const auto energy = [](X x) { return sum(exp(-sum(square(x(all(), newaxis) - x), 2))); };
  const NDArray atoms = sin(square(counting({300, 3})));
  EXPECT_LT(compile(grad(energy)).explain(atoms).bytes, 100'000) << compile(grad(energy)).explain(atoms);
  const NDArray points = cos(square(counting({500, 16})));
  const auto misfit = [&](X centres) { return sum(min(sum(square(points(all(), newaxis) - centres), 2), 1)); };
  EXPECT_LT(compile(grad(misfit)).explain(points(range(0, 40))).bytes, 500 * 40 * 8 * 4);
}

TEST(Fusion, MakesOneLoopOfAStencilAndOfShortRows) {
  const auto stencil = compile([](X u) { return u(range(0, -2)) + u(range(2, none)) - 2 * u(range(1, -1)); });
  EXPECT_EQ(stencil.explain(counting({100, 100})).steps, 1);
  const auto turns = compile([](X p) {
    const NDArray axis = p / sqrt(sum(p * p, 1, {.keepdims = true}));
    return stack({cross(axis, p)(all(), 0), axis(all(), 1) * p(all(), 2)}, 1);
  });
  const PlanReport report = turns.explain(counting({1000, 3}) + 1);
  EXPECT_EQ(report.steps, 1) << report;
  EXPECT_EQ(report.bytes, 0) << report;
}

TEST(Fusion, ReadsAHalfWeightWhereItLies) {
  const NDArray weight = (counting({300, 400}) % 3).astype(DType::bfloat16), x = ones({1, 400}, DType::bfloat16);
  const auto layer = compile([&](X v) { return linear(v, weight); });
  EXPECT_LT(layer.explain(x).bytes, 10'000);
  EXPECT_THAT(layer(x), AllClose(sum(weight, 1)(newaxis)));
}

TEST(Fusion, NeverMapsMemoryBothWritableAndExecutable) {
  const auto f = compile([](X x) { return x * x + 1; });
  EXPECT_THAT(f(f(scalar(2.0))), Are({26}));
  std::ifstream maps("/proc/self/maps");
  if (!maps) GTEST_SKIP() << "the system does not list a process's memory";
  for (std::string line; std::getline(maps, line);) EXPECT_THAT(line, ::testing::Not(::testing::HasSubstr(" rwx")));
}

}  // namespace
}  // namespace ndtape::test
