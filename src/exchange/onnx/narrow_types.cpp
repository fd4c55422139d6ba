#include "exchange/onnx/narrow_types.hpp"

#include <algorithm>

#include "formats/narrow_floats.hpp"

namespace ndtape::detail::importing::onnx {
namespace {

struct NarrowType {
  std::int64_t code;
  int bits;
  DType wide;
  float (*value_of)(std::uint8_t);
};

template <const NarrowFloat& Format> float float_value(std::uint8_t bits) { return Format.value_of(bits); }

float unsigned_value(std::uint8_t bits) { return bits; }

template <int Sign> float signed_value(std::uint8_t bits) { return static_cast<float>((bits ^ Sign) - Sign); }

float float4_value(std::uint8_t bits) {
  constexpr float sizes[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  return bits < 8 ? sizes[bits] : -sizes[bits % 8];
}

constexpr NarrowType narrow_types[] = {
    {17, 8, DType::float32, float_value<float8_e4m3fn>},
    {18, 8, DType::float32, float_value<float8_e4m3fnuz>},
    {19, 8, DType::float32, float_value<float8_e5m2>},
    {20, 8, DType::float32, float_value<float8_e5m2fnuz>},
    {21, 4, DType::int8, unsigned_value},
    {22, 4, DType::int8, signed_value<8>},
    {23, 4, DType::float32, float4_value},
    {24, 8, DType::float32, float_value<float8_e8m0>},
    {25, 2, DType::int8, unsigned_value},
    {26, 2, DType::int8, signed_value<2>},
};

template <class T> void unpack(const std::uint8_t* from, const NarrowType& type, const RawArray& to) {
  const int mask = (1 << type.bits) - 1;
  T table[256] = {};
  for (int bits = 0; bits <= mask; ++bits) table[bits] = static_cast<T>(type.value_of(static_cast<std::uint8_t>(bits)));
  for (std::int64_t i = 0; i < to.size; ++i)
    to.data<T>()[i] = table[from[i * type.bits / 8] >> (i * type.bits % 8) & mask];
}

}  // namespace

int narrow_bits(std::int64_t code) {
  const NarrowType* type = std::ranges::find(narrow_types, code, &NarrowType::code);
  return type != std::end(narrow_types) ? type->bits : 0;
}

NDArray widened_elements(const NDArray& bytes, std::int64_t code, const Shape& shape) {
  const NarrowType& type = *std::ranges::find(narrow_types, code, &NarrowType::code);
  NDArray x = allocate(shape, type.wide);
  (type.wide == DType::int8 ? unpack<std::int8_t> : unpack<float>)(raw(bytes).data<std::uint8_t>(), type, raw(x));
  return x;
}

}  // namespace ndtape::detail::importing::onnx
