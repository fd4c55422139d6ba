// DequantizePacked: GGUF's formats, in which a block of codes shares a few scales.

#include <algorithm>
#include <limits>

#include "exchange/onnx/mappings.hpp"
#include "formats/names.hpp"

namespace ndtape::detail::importing::onnx {
namespace {

/// The fields of all blocks at once. Each is an array [blocks, entries], found by its offset in a block.
class Blocks {
 public:
  explicit Blocks(NDArray bytes) : bytes_(std::move(bytes)), count_(bytes_.shape()[0]) {}

  NDArray bytes(int64_t offset, int64_t count) const {
    return ops::narrow(bytes_, 1, offset, count).astype(DType::int32);
  }
  NDArray signed_bytes(int64_t offset, int64_t count) const { return (bytes(offset, count) ^ 128) - 128; }

  /// Codes of a few bits. Each run of so many bytes gives the lowest code of every byte, then the next, and so on.
  NDArray codes(int64_t offset, int64_t count, int bits, int64_t run) const {
    const NDArray shifts = expand_dims(arange(0, 8, bits, DType::int32), 1);
    const NDArray planes = (reshape(bytes(offset, count), {count_, count / run, 1, run}) >> shifts) & ((1 << bits) - 1);
    return reshape(planes, {count_, count * 8 / bits});
  }

  /// Digits to the base 3, of which a byte holds up to five as a fraction of 256.
  NDArray trits(int64_t offset, int64_t count, int64_t digits) const {
    const NDArray shifted = expand_dims(bytes(offset, count), 1) * expand_dims(pow(3, arange(digits)), 1);
    return reshape(((shifted & 255) * 3) >> 8, {count_, count * digits});
  }

  NDArray half(int64_t offset) const { return real_number(offset, 2, 10); }
  NDArray single(int64_t offset) const { return real_number(offset, 4, 23); }

  /// Each code times the scale of its share of the block, less that share's offset.
  NDArray scaled(const NDArray& codes, const NDArray& scales, const NDArray& offsets = {}) const {
    const int64_t shares = scales.shape()[1];
    const NDArray y = reshape(codes, {count_, shares, codes.shape()[1] / shares}) * expand_dims(scales, 2);
    return offsets.defined() ? y - expand_dims(offsets, 2) : y;
  }

 private:
  /// An IEEE 754 number of so many bytes, as a float32.
  NDArray real_number(int64_t offset, int width, int fraction_bits) const {
    const NDArray bits = sum(bytes(offset, width) << 8 * arange(width), 1, {.keepdims = true});
    const int64_t top = (int64_t{1} << (8 * width - 1 - fraction_bits)) - 1, one = int64_t{1} << fraction_bits;
    const NDArray exponent = (bits >> fraction_bits) & top, fraction = bits & (one - 1);
    const NDArray finite =
        (fraction + where(exponent > 0, one, 0)) * pow(2.0, maximum(exponent, 1) - top / 2 - fraction_bits);
    using Limits = std::numeric_limits<double>;
    const NDArray size = where(exponent < top, finite, where(fraction == 0, Limits::infinity(), Limits::quiet_NaN()));
    return where(bits >> (8 * width - 1) != 0, -size, size).astype(DType::float32);
  }

  NDArray bytes_;
  int64_t count_;
};

NDArray five_bit_codes(const Blocks& b, int64_t offset) {
  return b.codes(offset + 4, 16, 4, 16) | b.codes(offset, 4, 1, 1) << 4;
}

NDArray nonlinear_levels(const NDArray& codes) {
  return take(array({-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}), codes, 0);
}

/// Twice the value of each 4-bit float.
NDArray doubled_floats(const NDArray& codes) {
  return take(array({0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}), codes, 0);
}

/// Q4_K and Q5_K have eight scales and eight offsets of six bits in twelve bytes.
NDArray with_six_bit_scales(const Blocks& b, const NDArray& codes) {
  const auto factors = [&](int64_t offset, int shift) {
    const NDArray own = b.bytes(offset, 4);
    return concat({own & 63, ((b.bytes(12, 4) >> shift) & 15) | (own >> 6) << 4}, 1);
  };
  return b.scaled(codes, b.half(0) * factors(4, 0), b.half(2) * factors(8, 4));
}

NDArray decode_q2_k(const Blocks& b) {
  return b.scaled(b.codes(16, 64, 2, 32), b.half(80) * (b.bytes(0, 16) & 15), b.half(82) * (b.bytes(0, 16) >> 4));
}

NDArray decode_q3_k(const Blocks& b) {
  const NDArray scales = (b.codes(96, 8, 4, 8) | b.codes(104, 4, 2, 4) << 4) - 32;
  return b.scaled((b.codes(32, 64, 2, 32) | b.codes(0, 32, 1, 32) << 2) - 4, b.half(108) * scales);
}

NDArray decode_q6_k(const Blocks& b) {
  return b.scaled((b.codes(0, 128, 4, 64) | b.codes(128, 64, 2, 32) << 4) - 32, b.half(208) * b.signed_bytes(192, 16));
}

NDArray decode_iq4_xs(const Blocks& b) {
  const NDArray scales = (b.codes(4, 4, 4, 1) | b.codes(2, 2, 2, 1) << 4) - 32;
  return b.scaled(nonlinear_levels(b.codes(8, 128, 4, 16)), b.half(0) * scales);
}

NDArray decode_tq1_0(const Blocks& b) {
  return b.half(52) * (concat({b.trits(0, 32, 5), b.trits(32, 16, 5), b.trits(48, 4, 4)}, 1) - 1);
}

NDArray decode_mxfp4(const Blocks& b) {
  return pow(2.0, b.bytes(0, 1) - 128).astype(DType::float32) * doubled_floats(b.codes(1, 16, 4, 16));
}

/// The scales are 8-bit floats without a sign, whose NaN counts as 0.
NDArray decode_nvfp4(const Blocks& b) {
  const NDArray bits = b.bytes(0, 4), exponent = (bits >> 3) & 15;
  const NDArray halved = ((bits & 7) + where(exponent > 0, 8, 0)) * pow(2.0, maximum(exponent, 1) - 11);
  return b.scaled(doubled_floats(b.codes(4, 32, 4, 8)), where(bits == 127, 0, halved).astype(DType::float32));
}

struct Format {
  std::string_view name;
  int64_t elements, bytes;
  NDArray (*decode)(const Blocks&);
};

constexpr Format formats[] = {
    {"gguf:q1_0", 128, 18, [](const Blocks& b) { return b.half(0) * (2 * b.codes(2, 16, 1, 1) - 1); }},
    {"gguf:q2_0", 64, 18, [](const Blocks& b) { return b.half(0) * (b.codes(2, 16, 2, 1) - 1); }},
    {"gguf:q4_0", 32, 18, [](const Blocks& b) { return b.half(0) * (b.codes(2, 16, 4, 16) - 8); }},
    {"gguf:q4_1", 32, 20, [](const Blocks& b) { return b.half(0) * b.codes(4, 16, 4, 16) + b.half(2); }},
    {"gguf:q5_0", 32, 22, [](const Blocks& b) { return b.half(0) * (five_bit_codes(b, 2) - 16); }},
    {"gguf:q5_1", 32, 24, [](const Blocks& b) { return b.half(0) * five_bit_codes(b, 4) + b.half(2); }},
    {"gguf:q8_0", 32, 34, [](const Blocks& b) { return b.half(0) * b.signed_bytes(2, 32); }},
    {"gguf:q8_1", 32, 36, [](const Blocks& b) { return b.half(0) * b.signed_bytes(4, 32); }},
    {"gguf:q2_k", 256, 84, decode_q2_k},
    {"gguf:q3_k", 256, 110, decode_q3_k},
    {"gguf:q4_k", 256, 144, [](const Blocks& b) { return with_six_bit_scales(b, b.codes(16, 128, 4, 32)); }},
    {"gguf:q5_k", 256, 176,
     [](const Blocks& b) { return with_six_bit_scales(b, b.codes(48, 128, 4, 32) | b.codes(16, 32, 1, 32) << 4); }},
    {"gguf:q6_k", 256, 210, decode_q6_k},
    {"gguf:q8_k", 256, 292, [](const Blocks& b) { return b.single(0) * b.signed_bytes(4, 256); }},
    {"gguf:iq4_nl", 32, 18, [](const Blocks& b) { return b.half(0) * nonlinear_levels(b.codes(2, 16, 4, 16)); }},
    {"gguf:iq4_xs", 256, 136, decode_iq4_xs},
    {"gguf:tq1_0", 256, 54, decode_tq1_0},
    {"gguf:tq2_0", 256, 66, [](const Blocks& b) { return b.half(64) * (b.codes(0, 64, 2, 32) - 1); }},
    {"gguf:mxfp4", 32, 17, decode_mxfp4},
    {"gguf:nvfp4", 64, 36, decode_nvfp4},
};

Arrays map_dequantize_packed(SourceNode& n) {
  const std::string_view name = n.attrs.text("format");
  const Format* format = std::ranges::find(formats, name, &Format::name);
  if (format == std::end(formats)) unsupported("format {}", shown(name));
  const DType dtype = dtype_attribute(n, "output_dtype", DType::float32);
  const Shape shape = ops::checked_shape(ints_attribute(n, "shape"));
  if (shape.empty() || shape[-1] % format->elements != 0)
    refuse("the rows of {} are not whole blocks of {}", shape, format->elements);
  n.expected = {{shape, dtype}};
  const Shape bytes{element_count(shape) / format->elements, format->bytes};
  if (n[0].dtype() != DType::uint8 || shape_of_rank(n, 0, 1)[0] != element_count(bytes))
    refuse("{} needs {} bytes, and is given {} {}", shape, element_count(bytes), n[0].dtype(), n[0].shape());
  return {in_dtype(reshape(format->decode(Blocks(reshape(n[0], bytes))), shape), dtype)};
}

}  // namespace

Family block_format_mappings() { return {{"DequantizePacked", map_dequantize_packed}}; }

}  // namespace ndtape::detail::importing::onnx
