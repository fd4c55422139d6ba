#include <array>

#include "kernels/backends.hpp"
#include "ndtape/ops/ops.hpp"
#include "ndtape/ops/random.hpp"
#include "support/arrays.hpp"
#include "support/simd_targets.hpp"

namespace ndtape::test {
namespace {

using ::testing::HasSubstr;
using Arrays = std::vector<NDArray>;

constexpr std::array<std::array<DType, 2>, 4> byte_pairs{{{DType::uint8, DType::int8},
                                                          {DType::uint8, DType::uint8},
                                                          {DType::int8, DType::int8},
                                                          {DType::int8, DType::uint8}}};

NDArray bytes(random::Generator& generator, const Shape& shape, DType dtype) {
  return (generator.uniform(shape) * 256).astype(DType::uint8).astype(dtype);
}

TEST(CpuQuantizedMatmul, IsExactForAllSizesSignsAndZeroPoints) {
  const Op op = find_op("quantized_matmul");
  random::Generator generator(1);
  const std::pair<Shape, Shape> shapes[] = {{{1, 1}, {1, 1}},         {{5, 3}, {3, 17}},         {{3}, {3, 70}},
                                            {{2, 131}, {131, 130}},   {{7, 36}, {36, 64}},       {{259, 9}, {9, 70}},
                                            {{13, 2051}, {2051, 3}},  {{14, 1500}, {1500, 270}}, {{2, 3, 5}, {1, 5, 4}},
                                            {{2, 1, 3, 5}, {3, 5, 4}}};
  for (const auto& [left, right] : shapes) {
    for (const auto& [of_a, of_b] : byte_pairs) {
      SCOPED_TRACE(fmt::format("{} {} by {} {}", of_a, left, of_b, right));
      const NDArray a = bytes(generator, left, of_a), b = bytes(generator, right, of_b);
      for (const Arrays& zero :
           {Arrays{zeros({}, of_a), zeros({}, of_b)}, Arrays{bytes(generator, {}, of_a), bytes(generator, {}, of_b)},
            Arrays{bytes(generator, {}, of_a), flip(bytes(generator, {right[-1]}, of_b), 0)}}) {
        const NDArray expected =
            matmul(a.astype(DType::float64) - zero[0], b.astype(DType::float64) - zero[1]).astype(DType::int32);
        const auto compare = [&] { EXPECT_TRUE(agree(op.run({a, b, zero[0], zero[1]})[0], expected)); };
        for_each_simd_target(compare);
        with_threads(3, compare);
      }
    }
  }
}

TEST(CpuQuantizedMatmul, WrapsAsInt32) {
  constexpr std::int64_t terms = 70000;
  const Arrays in{full({1, terms}, 255, DType::uint8), full({terms, 1}, -128, DType::int8), zeros({}, DType::uint8),
                  full({}, 127, DType::int8)};
  for_each_simd_target([&] {
    EXPECT_EQ(find_op("quantized_matmul").run(in)[0].item<std::int64_t>(),
              terms * 255 * -255 + (std::int64_t{1} << 32));
  });
}

TEST(CpuQuantizedConv, IsExactForAllWindows) {
  struct Case {
    Shape x, weight;
    Attrs attrs;
  };
  const Case cases[] = {
      {{2, 5, 9, 40}, {7, 5, 3, 3}, {{"before", 1}, {"after", 1}}},
      {{1, 3, 21, 70}, {13, 3, 5, 5}, {{"before", 2}, {"after", 1}, {"stride", 2}}},
      {{1, 8, 37, 33}, {20, 8, 1, 1}, {}},
      {{3, 6, 50}, {4, 3, 2}, {{"groups", 2}, {"stride", 3}, {"dilation", 2}, {"before", 5}}},
      {{1, 240, 5, 5}, {31, 240, 3, 3}, {{"before", 1}, {"after", 1}}},
      {{1, 2, 3, 4, 5}, {2, 1, 2, 2, 2}, {{"groups", 2}, {"after", 1}}},
      {{2, 40, 7, 7}, {40, 1, 3, 3}, {{"groups", 40}, {"before", 1}, {"after", 1}}},
      {{3, 3, 75, 70}, {6, 1, 3, 5}, {{"groups", 3}, {"stride", 2}, {"before", 1}, {"after", 2}}},
      {{1, 2, 11, 23}, {2, 1, 3, 3}, {{"groups", 2}, {"stride", 3}, {"dilation", 2}, {"before", 4}}},
      {{1, 2, 90}, {2, 1, 2}, {{"groups", 2}, {"stride", 40}}},
  };
  random::Generator generator(2);
  for (const Case& c : cases) {
    for (const auto& [of_x, of_weight] : byte_pairs) {
      SCOPED_TRACE(fmt::format("{} {} by {} {}", of_x, c.x, of_weight, c.weight));
      Arrays in{bytes(generator, c.x, of_x), bytes(generator, c.weight, of_weight), bytes(generator, {}, of_x),
                bytes(generator, {c.weight[0]}, of_weight)};
      expect_as_on_reference([&] { return find_op("quantized_conv").run(in, c.attrs); });
      // These scales give ties, results within the range, and some beyond it.
      in.push_back(bytes(generator, {c.weight[0]}, DType::int8).astype(DType::int32) * 50);
      in.push_back(1 / (32 << (generator.uniform({c.weight[0]}) * 8).astype(DType::int32)).astype(DType::float32));
      in.push_back(bytes(generator, {}, of_x));
      expect_as_on_reference([&] { return find_op("requantized_conv").run(in, c.attrs); });
    }
  }
}

// With whole inputs and scales, every sum is exact in any order.
TEST(CpuPackedLinear, IsExactForAllWidthsBlocksAndRows) {
  random::Generator generator(3);
  const auto whole = [&](const Shape& shape) { return floor(generator.uniform(shape) * 7) - 3; };
  for (const int bits : {2, 4, 8}) {
    for (const auto& [m, k, n, block] : {std::array{1, 16, 1, 16},
                                         {1, 1061, 9, 32},
                                         {7, 300, 5, 16},
                                         {3, 600, 3, 256},
                                         {13, 261, 70, 16},
                                         {14, 40, 200, 128},
                                         {2, 30, 3, 12}}) {
      SCOPED_TRACE(fmt::format("{} by {} by {}, {} bits in blocks of {}", m, k, n, bits, block));
      const int blocks = (k - 1) / block + 1, row = blocks * block * bits / 8;
      const NDArray memory = bytes(generator, {n * row + 1}, DType::uint8), x = whole({m, k});
      const NDArray scales = whole({n, blocks}), zero = bytes(generator, {n, blocks}, DType::uint8) >> (8 - bits);
      const NDArray aligned = reshape(memory(range(0, -1)), {n, row}),
                    shifted = reshape(memory(range(1, none)), {n, row});
      for (const Arrays& in : {Arrays{x, aligned, scales}, Arrays{x, shifted, scales, zero},
                               Arrays{x, aligned, scales, zero.astype(DType::float32) + 0.5}}) {
        const Attrs attrs{{"depth", k}, {"block", block}, {"bits", bits}};
        const NDArray expected = on_reference([&] { return find_op("packed_linear").run(in, attrs)[0]; });
        const auto compare = [&] {
          EXPECT_TRUE(agree(find_op("packed_linear").run(in, attrs)[0], expected, {0, 0, false}));
        };
        for_each_simd_target(compare);
        with_threads(3, compare);
      }
    }
  }
}

TEST(QuantizedProducts, RefuseOperandsThatDoNotFit) {
  const auto refusal = [](std::string_view op, const Arrays& in, const Attrs& attrs = {}) {
    return error_of([&] { find_op(op).run(in, attrs); });
  };
  const NDArray a = zeros({2, 2}, DType::uint8), zero = zeros({}, DType::uint8);
  EXPECT_THAT(refusal("quantized_matmul", {a, a.astype(DType::int16), zero, zero}), HasSubstr("int8 or uint8"));
  EXPECT_THAT(refusal("quantized_matmul", {a, a, zero, zeros({3}, DType::uint8)}), HasSubstr("zero point of [3]"));
  EXPECT_THAT(refusal("quantized_matmul", {a, a, zeros({}, DType::int8), zero}), HasSubstr("its zero point int8"));
  const auto sizes = [](int depth, int block) { return Attrs{{"depth", depth}, {"block", block}}; };
  EXPECT_THAT(refusal("packed_linear", {ones({5}), a, ones({2, 1})}, sizes(5, 8)), HasSubstr("5 times 4 bits"));
  EXPECT_THAT(refusal("packed_linear", {ones({4}), a, ones({2, 1})}, sizes(4, 2)), HasSubstr("scales of [2, 1]"));
  EXPECT_THAT(refusal("packed_linear", {ones({4}), a, ones({2, 1}), a}, sizes(4, 4)), HasSubstr("zero points of"));
}

}  // namespace
}  // namespace ndtape::test
