// Small codes packed into words, with the least significant digit and bit first.

#include <bit>
#include <limits>

#include "exchange/onnx/mappings.hpp"
#include "ndtape/ops/rearranging.hpp"

namespace ndtape::detail::importing::onnx {
namespace {

int64_t parts_for(int64_t count, int64_t each) { return (count + each - 1) / each; }

/// So many codes make one number, which takes so many bits.
struct Grouping {
  explicit Grouping(SourceNode& n) : axis(n.attrs.small("axis", -1)) {
    if (n.attrs.has("bits")) {
      const int bits = n.attrs.small("bits");
      if (bits < 1 || bits > 8) refuse("bits is {}, and must be from 1 to 8", bits);
      radix = int64_t{1} << bits;
    } else {
      radix = n.attrs.integer("radix");
      codes = bounded("group_size", n.attrs.integer("group_size"), 1);
      if (radix < 2 || radix > 256) refuse("radix is {}, and must be from 2 to 256", radix);
    }
    int64_t numbers = 1;
    for (int64_t i = 0; i < codes; ++i, numbers *= radix) {
      if (numbers > std::numeric_limits<int64_t>::max() / radix) refuse("a group does not fit 63 bits");
    }
    width = static_cast<int64_t>(std::bit_width(static_cast<std::uint64_t>(numbers - 1)));
  }

  int64_t words_for(int64_t count, int64_t word_bits) const {
    return parts_for(element_count({parts_for(count, codes), width}), word_bits);
  }

  int axis;
  int64_t radix = 2, codes = 1, width = 1;
};

int64_t bits_of_word(DType dtype) {
  if (dtype != DType::uint8 && dtype != DType::uint32) refuse("words are uint8 or uint32, not {}", dtype);
  return dtype == DType::uint8 ? 8 : 32;
}

/// Each number along the last axis as so many digits.
NDArray digits_of(const NDArray& numbers, int64_t radix, int64_t count) {
  const NDArray digits = floor_divide(expand_dims(numbers, -1), pow(radix, arange(count))) % radix;
  return reshape(digits, ops::with_size(numbers.shape(), -1, element_count({numbers.shape()[-1], count})));
}

/// The reverse. The last number's missing digits are zeros.
NDArray numbers_of(const NDArray& digits, int64_t radix, int64_t count) {
  const int64_t given = digits.shape()[-1], numbers = parts_for(given, count);
  const Ints nothing = Ints::filled(digits.rank(), 0);
  const NDArray whole = pad(digits, nothing, ops::with_size(nothing, -1, numbers * count - given));
  return sum(reshape(whole, joined(ops::with_size(digits.shape(), -1, numbers), {count})) * pow(radix, arange(count)),
             -1);
}

NDArray rows_along(const NDArray& x, int axis) {
  SourceNode::shape(x);
  return moveaxis(x, axis, -1).astype(DType::int64);
}

Arrays map_pack(SourceNode& n) {
  const Grouping group(n);
  const DType dtype = dtype_attribute(n, "output_type", DType::uint8);
  const int64_t word_bits = bits_of_word(dtype);
  n.expected = {{ranked(n[0].rank()), dtype}};
  const NDArray given = rows_along(n[0], group.axis);
  const NDArray codes = ops::provided(given < group.radix, "a code is too large", given);
  const NDArray bits = digits_of(numbers_of(codes, group.radix, group.codes), 2, group.width);
  return {moveaxis(numbers_of(bits, 2, word_bits), -1, group.axis).astype(dtype)};
}

Arrays map_unpack(SourceNode& n) {
  const Grouping group(n);
  const int64_t word_bits = bits_of_word(n[0].dtype());
  n.expected = {{ranked(n[0].rank()), DType::uint8}};
  const int64_t count = bounded("count", n.integer(1));
  const NDArray words = rows_along(n[0], group.axis);
  if (words.shape()[-1] != group.words_for(count, word_bits))
    refuse("{} codes take {} words, not {}", count, group.words_for(count, word_bits), words.shape()[-1]);
  const NDArray codes = digits_of(numbers_of(digits_of(words, 2, word_bits), 2, group.width), group.radix, group.codes);
  return {moveaxis(codes(ellipsis, range(0, count)), -1, group.axis).astype(DType::uint8)};
}

}  // namespace

Family packing_mappings() { return {{"Pack", map_pack}, {"Unpack", map_unpack}}; }

}  // namespace ndtape::detail::importing::onnx
