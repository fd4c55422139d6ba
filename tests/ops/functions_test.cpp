// The samples hold each op by its name. Here the functions that users call are held to those ops.

#include <algorithm>
#include <cmath>
#include <complex>

#include "ndtape/dispatch/op.hpp"
#include "ndtape/ops/losses.hpp"
#include "ndtape/ops/ops.hpp"
#include "support/arrays.hpp"
#include "support/samples.hpp"

namespace ndtape::test {
namespace {

using enum DType;
using Arrays = std::vector<NDArray>;
template <class Function> using Table = std::vector<std::pair<std::string_view, Function*>>;

void expect_op(const NDArray& found, std::string_view op, const Arrays& inputs, const Attrs& attrs = {}) {
  const NDArray expected = find_op(op).run(inputs, attrs).at(0);
  ASSERT_TRUE(ArraySpec(found) == ArraySpec(expected)) << op;
  EXPECT_TRUE(allclose(found, expected, {.rtol = 0, .atol = 0, .equal_nan = true})) << op;
}

void expect_op_on_its_samples(std::string_view op, const std::function<NDArray(const Sample&)>& call) {
  EXPECT_NE(std::ranges::find(samples(), op, &Sample::op), samples().end()) << op;
  for (const Sample& sample : samples()) {
    if (sample.op == op) expect_op(call(sample), op, sample.inputs, sample.attrs);
  }
}

TEST(Functions, OfOneOperandReachTheirOps) {
  const Table<NDArray(Operand)> table{
      {"abs", abs}, {"acos", acos}, {"acosh", acosh}, {"asin", asin}, {"asinh", asinh}, {"atan", atan},
      {"atanh", atanh}, {"bitwise_invert", bitwise_invert}, {"ceil", ceil}, {"conj", conj}, {"cos", cos},
      {"cosh", cosh}, {"erf", erf}, {"exp", exp}, {"expm1", expm1}, {"floor", floor}, {"imag", imag},
      {"isfinite", isfinite}, {"isinf", isinf}, {"isnan", isnan}, {"log", log}, {"log10", log10}, {"log1p", log1p},
      {"log2", log2}, {"logical_not", logical_not}, {"negative", negative}, {"positive", positive}, {"real", real},
      {"reciprocal", reciprocal}, {"relu", relu}, {"round", round}, {"sigmoid", sigmoid}, {"sign", sign},
      {"signbit", signbit}, {"sin", sin}, {"sinh", sinh}, {"sqrt", sqrt}, {"square", square}, {"tan", tan},
      {"tanh", tanh}, {"trunc", trunc},
      {"negative", operator- }, {"positive", operator+ }, {"bitwise_invert", operator~} };
  for (const auto& row : table) {
    expect_op_on_its_samples(row.first, [&](const Sample& s) { return row.second(s.inputs[0]); });
  }
}

TEST(Functions, OfTwoOperandsReachTheirOps) {
  const Table<NDArray(Operand, Operand)> table{
      {"add", add}, {"atan2", atan2}, {"bitwise_and", bitwise_and}, {"bitwise_left_shift", bitwise_left_shift},
      {"bitwise_or", bitwise_or}, {"bitwise_right_shift", bitwise_right_shift}, {"bitwise_xor", bitwise_xor},
      {"complex", complex}, {"copysign", copysign}, {"divide", divide}, {"equal", equal},
      {"floor_divide", floor_divide}, {"greater", greater}, {"greater_equal", greater_equal}, {"hypot", hypot},
      {"less", less}, {"less_equal", less_equal}, {"logaddexp", logaddexp}, {"logical_and", logical_and},
      {"logical_or", logical_or}, {"logical_xor", logical_xor}, {"maximum", maximum}, {"minimum", minimum},
      {"multiply", multiply}, {"nextafter", nextafter}, {"not_equal", not_equal}, {"pow", pow},
      {"remainder", remainder}, {"subtract", subtract},
      {"add", operator+ },
       {"subtract", operator- },
        {"multiply", operator* },
         {"divide", operator/ },
          {"remainder", operator% },
           {"equal", operator== },
            {"not_equal", operator!= },
             {"less", operator<},
              {"less_equal", operator<= },
               {"greater", operator> },
                {"greater_equal", operator>= },
                 {"bitwise_and", operator& },
                  {"bitwise_or", operator| },
                   {"bitwise_xor", operator^ },
                    {"bitwise_left_shift", operator<< }, {"bitwise_right_shift", operator>> } };
  for (const auto& row : table) {
    expect_op_on_its_samples(row.first, [&](const Sample& s) { return row.second(s.inputs[0], s.inputs[1]); });
  }
}

TEST(Functions, ThatReduceReachTheirOps) {
  const Table<NDArray(const NDArray&, const Axes&, const ReduceOptions&)> table{
      {"all", all},         {"any", any},   {"argmax", argmax}, {"argmin", argmin}, {"logsumexp", logsumexp},
      {"max", max},         {"mean", mean}, {"min", min},       {"norm1", norm1},   {"norm2", norm2},
      {"normmax", normmax}, {"prod", prod}, {"sum", sum}};
  for (const auto& row : table) {
    expect_op_on_its_samples(row.first, [&](const Sample& s) {
      return row.second(s.inputs[0], s.attrs.get<Axes>("axes", all()), {s.attrs.get("keepdims", false)});
    });
  }
}

TEST(Functions, WithOptionsPassEachOneOn) {
  const NDArray x = sin(counting({2, 3})), y = cos(counting({2, 3})), labels = array({2, 0});
  const NDArray state = random::Generator(9).state();
  expect_op(var(x, 1, {.correction = 1}), "var", {x}, {{"axes", 1}, {"correction", 1}});
  expect_op(stddev(x, 0, {.keepdims = true}), "stddev", {x}, {{"axes", 0}, {"keepdims", true}});
  expect_op(cumsum(x, 1, {.exclusive = true}), "cumsum", {x}, {{"axis", 1}, {"exclusive", true}});
  expect_op(softmax(x), "softmax", {x}, {{"axes", 1}});
  expect_op(log_softmax(x, 0), "log_softmax", {x}, {{"axes", 0}});
  expect_op(clip(x, 0.1, 0.5), "clip", {x}, {{"min", 0.1}, {"max", 0.5}});
  expect_op(isclose(x, y, {.atol = 0.5}), "isclose", {x, y}, {{"atol", 0.5}});
  expect_op(where(x > y, x, y), "where", {x > y, x, y});
  expect_op(!x, "logical_not", {x});
  expect_op(!x(x < 0), "logical_not", {x(x < 0)});
  expect_op(astype(x, float16), "astype", {x}, {{"dtype", float16}});
  expect_op(stop_gradient(x), "stop_gradient", {x});
  expect_op(concat({x, y}, 1), "concat", {x, y}, {{"axis", 1}});
  expect_op(stack({x, y}, -1), "stack", {x, y}, {{"axis", 2}});
  expect_op(tile(x, {2, 1}), "tile", {x}, {{"repeats", {2, 1}}});
  expect_op(take(x, labels, 1), "take", {x, labels}, {{"axis", 1}});
  expect_op(argwhere(x), "argwhere", {x});
  expect_op(matmul(x, y(0)), "matmul", {x, y(0)});
  expect_op(linear(x, y), "linear", {x, y});
  expect_op(linear(x, y, labels), "linear", {x, y, labels});
  expect_op(loss::cross_entropy(x, labels), "cross_entropy", {x, labels});
  expect_op(arange(1, 9, 3, int8), "arange", {}, {{"start", 1}, {"stop", 9}, {"step", 3}, {"dtype", int8}});
  expect_op(linspace(1, 2, 4, {.endpoint = false}), "linspace", {},
            {{"start", 1}, {"stop", 2}, {"count", 4}, {"endpoint", false}});
  expect_op(eye(2, {.columns = 3, .offset = 1}), "eye", {}, {{"rows", 2}, {"columns", 3}, {"offset", 1}});
  expect_op(random::Generator(9).uniform({5}, {.low = -1}), "random_uniform", {state}, {{"shape", 5}, {"low", -1}});
}

TEST(Reductions, NoAxisMeansAllAndAnEmptyListNone) {
  const NDArray x = counting({2, 2});
  EXPECT_THAT(sum(x), Are({}, {6}));
  EXPECT_THAT(sum(x, {}), Are({2, 2}, {0, 1, 2, 3}));
  EXPECT_THAT(sum(x, {0}), Are({2}, {2, 4}));
  EXPECT_THAT(sum(x, std::vector{1}), Are({2}, {1, 5}));
}

TEST(Reductions, StayAccurateAlongEveryAxis) {
  constexpr std::int64_t count = 1 << 21;
  const NDArray tenths = full({count, 2}, 0.1F);
  EXPECT_THAT(mean(tenths, 0), AreNear({0.1, 0.1}, 1e-6));
  EXPECT_THAT(sum(tenths) / (2 * count), AreNear({0.1}, 1e-6));
  EXPECT_THAT(var(tile(array({{-1.0}, {1.0}}), {5000, 2}) + 1e9, 0), AreNear({1, 1}, 1e-9));
}

TEST(Clip, TakesArraysAsBounds) {
  const double nan = std::nan("");
  const NDArray x = array({-2.0, 0.0, 2.0, nan});
  EXPECT_THAT(clip(x, array({-1.0, nan, 0.0, 0.0}), 1), Are({-1, nan, 1, nan}));
  EXPECT_THAT(clip(x, none, array({{1}, {-1}})), Are({2, 4}, {-2, 0, 1, nan, -2, -1, -1, nan}));
}

TEST(Equality, ArrayEqualNeedsOneShapeAndAllcloseBroadcasts) {
  const NDArray x = ones({2, 2});
  EXPECT_TRUE(array_equal(x, x.astype(int8)));
  EXPECT_FALSE(array_equal(x, x(0)));
  EXPECT_FALSE(array_equal(sqrt(-x), sqrt(-x)));
  EXPECT_TRUE(allclose(x, 1.000001));
  EXPECT_FALSE(allclose(x, array({1.0, 1.001})));
}

TEST(Pow, WholePowersOfComplexNumbersAreExact) {
  using namespace std::complex_literals;
  EXPECT_THAT(pow(scalar(1.0 + 1i), array({2, 5, -2})).to_vector<std::complex<double>>(),
              testing::ElementsAre(2i, -4.0 - 4i, -0.5i));
}

TEST(Errors, NameTheOpAndTheShapes) {
  const NDArray a = ones({2, 3}), b = ones({4, 5});
  const auto expect = [](const std::function<void()>& work, const char* op, const char* part) {
    EXPECT_THAT(error_of(work), Says(op, part));
  };
  expect([&] { a + b; }, "add", "[2, 3] with [4, 5]");
  expect([&] { isclose(a, b); }, "isclose", "[2, 3] with [4, 5]");
  expect([&] { clip(a, b, none); }, "clip", "[2, 3] with [4, 5]");
  expect([&] { matmul(a, b); }, "matmul", "cannot multiply [2, 3] by [4, 5]: the inner sizes 3 and 4 differ");
  expect([&] { matmul(a, scalar(1)); }, "matmul", "rank 0");
  expect([&] { matmul(ones({2, 1, 1}), ones({3, 1, 1})); }, "matmul", "[2, 1, 1] by [3, 1, 1]");
  expect([&] { linear(a, b); }, "linear", "[2, 3] does not fit a weight of [4, 5]");
  expect([&] { linear(a, a, ones({3})); }, "linear", "bias of [3]");
  expect([&] { concat({a, b}); }, "concat", "[4, 5], which does not fit the shape [2, 3]");
  expect([&] { stack({a, a(0)}); }, "stack", "[3], which does not fit the shape [2, 3]");
  expect([&] { split(a, 2, 1); }, "split", "[2, 3]");
  expect([&] { split(a, {2, 1}, 1); }, "split", "not in order");
  expect([&] { reshape(a, {4, -1}); }, "reshape", "[2, 3] to [4, -1]");
  expect([&] { reshape(a, {-1, -1}); }, "reshape", "one -1");
  expect([&] { broadcast_to(a, {4, 3}); }, "broadcast_to", "[2, 3] to [4, 3]");
  expect([&] { squeeze(a, 0); }, "squeeze", "[2, 3]");
  expect([&] { permute(a, {0, 0}); }, "permute", "twice");
  expect([&] { diagonal(a, {.axis2 = -2}); }, "diagonal", "both axis 0");
  expect([&] { slice(a, {0, 2}, {1, 2}); }, "slice", "overruns [2, 3] on axis 1");
  expect([&] { strided_slice(a, {0}, {1, 1}); }, "strided_slice", "differ in length");
  expect([&] { sum(a, 2); }, "sum", "axis 2 is out of range for an array of rank 2");
  expect([&] { mean(a, {1, -1}); }, "mean", "twice");
  expect([&] { max(zeros({2, 0}), 1); }, "max", "[2, 0]");
  expect([&] { softmax(a, -3); }, "softmax", "axis -3");
  expect([&] { bitwise_and(a, a); }, "bitwise_and", "float32");
  expect([&] { -(a > 0); }, "negative", "boolean");
  expect([&] { less(complex(a, a), a); }, "less", "complex64");
  expect([&] { where(a, a, a); }, "where", "not boolean");
  expect([&] { clip(a, 2, 1); }, "clip", "above");
  expect([&] { loss::cross_entropy(a, array({0, 1, 2})); }, "cross_entropy", "[2, 3]");
  expect([&] { loss::cross_entropy(a, array({0, -1})); }, "cross_entropy", "index -1");
}

TEST(Errors, GiveTheirOpAndCauseApart) {
  const Error error("name", "a cause: with a colon");
  EXPECT_EQ(error.op(), "name");
  EXPECT_EQ(error.cause(), "a cause: with a colon");
}

}  // namespace
}  // namespace ndtape::test
