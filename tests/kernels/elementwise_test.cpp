#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <set>

#include "backends/cpu/loops/simd_runs.hpp"
#include "kernels/backends.hpp"
#include "ndtape/dispatch/op_def.hpp"
#include "ndtape/ops/ops.hpp"
#include "support/arrays.hpp"
#include "support/fenced_buffer.hpp"
#include "support/simd_targets.hpp"

namespace ndtape::test {
namespace {

/// A tuned kernel with one choice of attributes.
struct Case : TunedKernel {
  int arity() const { return definition_of(op).arity.least; }
  DType input_dtype(int index) const { return op.name() == "where" && index == 0 ? DType::boolean : dtype; }
  NDArray run(const std::vector<NDArray>& inputs) const { return op.run(inputs, attrs)[0]; }
  NDArray expected(const std::vector<NDArray>& inputs) const {
    return on_reference([&] { return run(inputs); });
  }
  Tolerance tolerance() const {
    static const std::set<std::string_view> approximate{
        "exp",    "expm1", "log",   "log1p", "log2", "log10",    "tanh", "sigmoid", "erf",  "erfc",
        "lgamma", "sin",   "cos",   "tan",   "asin", "acos",     "atan", "atan2",   "sinh", "cosh",
        "asinh",  "acosh", "atanh", "hypot", "pow",  "softplus", "elu",  "abs"};
    if (op.name() == "logaddexp" || op.name() == "logit_loss")
      return {.epsilons = 8, .floor = 4, .signed_zeros = false};
    // These have terms that cancel, and tails that magnify rounding, so the error is not relative to the result.
    if (op.name().starts_with("gelu") || op.name().starts_with("silu"))
      return {.epsilons = 16, .floor = 4, .signed_zeros = false};
    if (op.name() == "divide" && is_complex(dtype)) return {.epsilons = 4, .floor = 8, .signed_zeros = false};
    if (op.name() == "mish") return {.epsilons = 4, .signed_zeros = false};
    if (op.name().ends_with("_step")) return {.epsilons = 8};
    return {.epsilons = approximate.contains(op.name()) ? 4.0 : 0.0};
  }
  std::vector<NDArray> inputs(const Shape& shape) const {
    std::vector<NDArray> arrays;
    arrays.reserve(arity());
    for (int i = 0; i < arity(); ++i) arrays.push_back(noise(shape, input_dtype(i), i));
    return arrays;
  }

  Attrs attrs;
};

std::vector<Case> all_cases() {
  std::vector<Case> cases;
  for (const TunedKernel& kernel : tuned_kernels(Family::elementwise)) {
    if (kernel.op.name() == "clip") {
      for (const Attrs& bounds : {Attrs{{"min", -1}, {"max", is_integer(kernel.dtype) ? Scalar(2) : Scalar(2.5)}},
                                  Attrs{{"min", 0}}, Attrs{{"max", 0}}}) {
        cases.push_back({kernel, bounds});
      }
    } else if (kernel.op.name() == "softplus") {
      cases.insert(cases.end(), {{kernel, {}}, {kernel, {{"beta", 2.5}}}});
    } else if (kernel.op.name() == "astype") {
      for (int index = 0; index < detail::dtype_count; ++index) {
        // One pair that has no run stands for all that fall back.
        const auto to = static_cast<DType>(index);
        if (detail::cpu::conversion_run(kernel.dtype, to) != nullptr || to == DType::complex64) {
          cases.push_back({kernel, {{"dtype", to}}});
        }
      }
    } else {
      cases.push_back({kernel, {}});
    }
  }
  return cases;
}

/// Between them they have every number of inputs and every size of element, which is all that the driver sees.
std::vector<Case> driver_cases() {
  std::vector<Case> cases{{{find_op("subtract"), DType::float32}, {}},
                          {{find_op("where"), DType::float64}, {}},
                          {{find_op("less"), DType::float32}, {}},
                          {{find_op("astype"), DType::uint8}, {{"dtype", DType::float64}}}};
  for (const DType dtype : {DType::int8, DType::float16, DType::float32, DType::int64, DType::complex128}) {
    cases.push_back({{find_op("copy"), dtype}, {}});
  }
  return cases;
}

NDArray special_values(DType dtype) {
  using Float = std::numeric_limits<float>;
  using Double = std::numeric_limits<double>;
  std::vector<double> numbers{Double::quiet_NaN()};
  for (const double size : {0.0,
                            0.5,
                            std::nextafter(0.5, 0.0),
                            double{std::nextafter(0.5F, 0.0F)},
                            1.0,
                            1.5,
                            2.5,
                            89.0,
                            255.5,
                            256.0,
                            740.0,
                            8388609.0,
                            0x1p31,
                            0x1p53 - 1,
                            0x1p63,
                            double{Float::denorm_min()},
                            double{Float::max()},
                            Double::denorm_min(),
                            Double::max(),
                            Double::infinity()}) {
    numbers.insert(numbers.end(), {size, -size});
  }
  return on_reference([&] { return array(numbers).astype(dtype); });
}

/// Holds the op to its result on contiguous arrays, bit for bit, with each operand in turn in every layout.
void expect_same_in_every_layout(const Case& c, const Shape& shape) {
  SCOPED_TRACE(fmt::format("{} {} on {}", c.name(), c.attrs, shape));
  const std::vector<NDArray> inputs = c.inputs(shape);
  const NDArray result = c.run(inputs);
  ASSERT_TRUE(agree(result, c.expected(inputs), c.tolerance()));
  for (int i = 0; i < c.arity(); ++i) {
    for (const auto& [name, view] : layouts_of(inputs[i])) {
      std::vector<NDArray> arguments = inputs;
      arguments[i] = view;
      ASSERT_TRUE(agree(c.run(arguments), result)) << "input " << i << " " << name;
      if (view.dtype() != result.dtype()) continue;
      c.op.run_into({view}, arguments, c.attrs);
      ASSERT_TRUE(agree(view, result)) << "in place in input " << i << " " << name;
    }
  }
  for (const auto& [name, view] : layouts_of(zeros_like(result))) {
    c.op.run_into({view}, inputs, c.attrs);
    ASSERT_TRUE(agree(view, result)) << "output " << name;
  }
}

/// The same with each input in turn repeated along every choice of axes.
void expect_same_when_broadcast(const Case& c, const Shape& shape) {
  const std::vector<NDArray> inputs = c.inputs(shape);
  for (int i = 0; i < c.arity(); ++i) {
    for (int chosen = 1; chosen < 1 << shape.rank(); ++chosen) {
      Shape small = shape;
      for (int axis = 0; axis < shape.rank(); ++axis) small[axis] = (chosen >> axis & 1) != 0 ? 1 : shape[axis];
      std::vector<NDArray> arguments = inputs, expanded = inputs;
      const NDArray repeated = noise(detail::element_count(small) == 1 ? Shape{} : small, c.input_dtype(i), 9);
      arguments[i] = c.arity() == 1 ? broadcast_to(repeated, shape) : repeated;
      expanded[i] = on_reference([&] { return broadcast_to(repeated, shape).copy(); });
      ASSERT_TRUE(agree(c.run(arguments), c.run(expanded)))
          << fmt::format("{} on {} with input {} of {}", c.name(), shape, i, small);
    }
  }
}

TEST(CpuBackend, HasNoKernelThatTheseTestsLeaveOut) {
  for (const TunedKernel& kernel : tuned_kernels(Family::unknown)) ADD_FAILURE() << kernel.name();
  for (const Family family : {Family::elementwise, Family::reduction, Family::product, Family::fused,
                              Family::rearranging, Family::numerical}) {
    EXPECT_FALSE(tuned_kernels(family).empty());
  }
}

TEST(CpuElementwise, MatchesTheReferenceOnEveryPairOfSpecialValues) {
  for (const Case& c : all_cases()) {
    std::vector<NDArray> inputs;
    for (int i = 0; i < c.arity(); ++i) {
      const NDArray numbers = special_values(c.input_dtype(i));
      inputs.push_back(i % 2 == 0 ? numbers : expand_dims(numbers, 1));
    }
    const NDArray expected = c.expected(inputs);
    for_each_simd_target(
        [&] { EXPECT_TRUE(agree(c.run(inputs), expected, c.tolerance())) << c.name() << to_string(c.attrs); });
  }
}

TEST(CpuElementwise, GivesEveryOpTheSameBitsInEveryLayout) {
  for_each_simd_target([] {
    for (const Case& c : all_cases()) {
      expect_same_in_every_layout(c, {3, 67});
      expect_same_when_broadcast(c, {3, 67});
    }
  });
}

TEST(CpuElementwise, TakesEmptyAndRankZeroOperands) {
  for (const Case& c : all_cases()) {
    for (const Shape& shape : {Shape{}, Shape{0}, Shape{3, 0}}) expect_same_in_every_layout(c, shape);
  }
}

TEST(CpuElementwise, CoversShapesAroundTheEdgesOfVectorsAndTiles) {
  const std::vector<Shape> shapes{{1},      {16},     {17},       {2049},    {15, 17},    {16, 64},    {33, 63},
                                  {701, 3}, {3, 701}, {129, 131}, {2, 2050}, {530, 2, 2}, {5, 18, 19}, {2, 3, 4, 5}};
  for_each_simd_target([&] {
    for (const Case& c : driver_cases()) {
      for (const Shape& shape : shapes) {
        expect_same_in_every_layout(c, shape);
        expect_same_when_broadcast(c, shape);
      }
    }
  });
}

TEST(CpuElementwise, GivesTheSameBitsOnThreads) {
  with_threads(3, [] {
    for (const Shape& shape : {Shape{389, 512}, Shape{66001, 3}}) {
      for (const Case& c : {driver_cases()[0], Case{{find_op("exp"), DType::float64}, {}}}) {
        expect_same_in_every_layout(c, shape);
        expect_same_when_broadcast(c, shape);
      }
    }
  });
}

TEST(CpuElementwise, WritesNothingBetweenTheElementsOfAView) {
  for_each_simd_target([] {
    for (const std::int64_t columns : {3, 17, 70}) {
      const NDArray whole = zeros({21, columns + 2}), inner = whole(range(1, -1), range(1, -1));
      inner.assign(transpose(ones({columns, 19})));
      inner += ones({columns});
      const std::vector<double> found = values(whole);
      EXPECT_EQ(std::count(found.begin(), found.end(), 2), inner.size());
      EXPECT_EQ(std::count(found.begin(), found.end(), 0), whole.size() - inner.size());
    }
  });
}

TEST(CpuElementwise, TouchesNothingPastTheEndOfAnArray) {
  for_each_simd_target([] {
    for (std::int64_t size = 1; size <= 18; ++size) {
      const FencedBuffer<float> numbers(5 * size);
      const FencedBuffer<bool> flags(5 * size);
      const NDArray x = borrow(numbers.begin(), {5, size}), mask = borrow(flags.begin(), {5, size});
      x += ones({size});
      find_op("equal").run_into({mask}, {x, x});
      EXPECT_TRUE(agree(where(mask, x, 0), ones({5, size})));
      EXPECT_TRUE(agree(transpose(x).copy(), ones({size, 5})));
      EXPECT_TRUE(agree(flip(x, 1).copy(), ones({5, size})));
    }
  });
}

TEST(CpuElementwise, GatedActivationsKeepTheirDigitsInTheTailWhateverTheirNeighbours) {
  const NDArray x = linspace(-100.0, 20.0, 24000).astype(DType::float32), exact = x.astype(DType::float64);
  const auto mixed = [](const NDArray& y) { return flatten(transpose(reshape(y, {16, -1}))); };
  for_each_simd_target([&] {
    for (const char* name : {"gelu", "gelu_tanh", "silu"}) {
      const auto f = [&](const NDArray& y) { return find_op(name).run({y})[0]; };
      const NDArray expected = on_reference([&] { return f(exact); }).astype(DType::float32);
      EXPECT_TRUE(agree(f(x), expected, {160, 1e-35, false})) << name;
      EXPECT_TRUE(agree(f(mixed(x)), mixed(f(x)))) << name;
    }
  });
}

TEST(CpuElementwise, GatedGradientsKeepTheirDigitsWhereTheGateIsNearlyOpen) {
  for (const DType dtype : {DType::float32, DType::float64}) {
    const NDArray x = linspace(3.0, 40.0, 500).astype(dtype);
    for (const char* name : {"silu_gradient", "gelu_tanh_gradient"}) {
      const auto slopes = [&] { return find_op(name).run({ones_like(x), x})[0]; };
      for_each_simd_target([&] { EXPECT_TRUE(agree(slopes(), on_reference(slopes), {.epsilons = 3})) << name; });
    }
  }
}

TEST(CpuElementwise, ConvertsOperandsOnTheWayAsCastingThemFirstDoes) {
  const std::pair<DType, DType> pairs[] = {{DType::float16, DType::float16}, {DType::bfloat16, DType::bfloat16},
                                           {DType::float16, DType::int8},    {DType::int32, DType::float32},
                                           {DType::uint8, DType::int64},     {DType::boolean, DType::float64}};
  for_each_simd_target([&] {
    for (const auto& [left, right] : pairs) {
      const NDArray a = noise({5, 301}, left, 1), b = noise({5, 301}, right, 2);
      const DType common = promote_types(left, right), wide = detail::is_half(common) ? DType::float32 : common;
      for (const auto f : {add, multiply, maximum}) {
        for (const NDArray& other :
             {b, NDArray(b(0)), NDArray(b(0, 0)), NDArray(b(all(), range(0, 1))), b.copy(Order::f)}) {
          const NDArray expected = f(a.astype(wide), other.astype(wide)).astype(common);
          EXPECT_TRUE(agree(f(a, other), expected)) << left << " with " << right << other.shape();
          EXPECT_TRUE(agree(f(a.copy(), other), expected)) << left << " with " << right << other.shape();
        }
      }
    }
  });
}

TEST(CpuElementwise, KeepsANumberBesideAHalfArrayInFloat32) {
  EXPECT_TRUE(agree(full({40}, 0x1p-14, DType::float16) * 0x1p20, full({40}, 64, DType::float16)));
}

TEST(CpuElementwise, WidensEveryHalfExactlyAndRoundsTiesToEven) {
  std::vector<std::uint16_t> bits(1 << 16);
  std::iota(bits.begin(), bits.end(), std::uint16_t{0});
  for (const NDArray& all_halves : {borrow(reinterpret_cast<Float16*>(bits.data()), {1 << 16}),
                                    borrow(reinterpret_cast<BFloat16*>(bits.data()), {1 << 16})}) {
    const NDArray wide = on_reference([&] { return all_halves.astype(DType::float64); });
    const NDArray ties = wide(range(1, none)) * 0.5 + wide(range(none, -1)) * 0.5, above = nextafter(ties, INFINITY);
    expect_as_on_reference([&] {
      const DType half = all_halves.dtype();
      return std::vector{all_halves.astype(DType::float32), ties.astype(DType::float32).astype(half),
                         above.astype(half)};
    });
  }
}

TEST(CpuElementwise, RaisesToOneExponentAsToAnArrayOfThem) {
  for (const DType dtype : {DType::float32, DType::float64}) {
    const NDArray x = concat({special_values(dtype), noise({300}, dtype, 1)}), g = noise(x.shape(), dtype, 2);
    for (const double exponent : {-2.0, -1.0, -0.5, 0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 5.0}) {
      const NDArray b = full({}, exponent, dtype);
      const auto both = [&] { return stack({pow(x, b), find_op("pow_step").run({g, x, b})[0]}); };
      for_each_simd_target([&] { EXPECT_TRUE(agree(both(), on_reference(both), {.epsilons = 3})) << exponent; });
    }
  }
}

TEST(CpuElementwise, GivesPowersAndLogarithmsOfTenExactly) {
  const std::vector<double> exponents{0, 1, 2, 3, 4, 5, 6, 7}, powers{1, 10, 100, 1e3, 1e4, 1e5, 1e6, 1e7};
  for (const DType dtype : {DType::float32, DType::float64}) {
    for_each_simd_target([&] {
      EXPECT_TRUE(agree(pow(10, array(exponents).astype(dtype)), array(powers).astype(dtype)));
      EXPECT_TRUE(agree(log10(array(powers).astype(dtype)), array(exponents).astype(dtype)));
    });
  }
}

TEST(SimdRuns, AreFoundByOpAndDtypeAndCanBeChained) {
  using detail::cpu::find_run;
  const float a[] = {1, 2, 3}, two = 2, five = 5;
  float doubled[3];
  bool below[3];
  find_run("multiply", DType::float32, DType::float32)->function(doubled, a, &two, nullptr, 0b10, 3);
  find_run("less", DType::float32, DType::boolean)->function(below, doubled, &five, nullptr, 0b10, 3);
  EXPECT_THAT(below, testing::ElementsAre(true, true, false));
  EXPECT_NE(find_run("astype", DType::uint8, DType::float32), nullptr);
  EXPECT_EQ(find_run("nextafter", DType::float32, DType::float32), nullptr);
}

}  // namespace
}  // namespace ndtape::test
