#pragma once

// What the tests of files that hold many arrays share.

#include <cstdint>
#include <random>
#include <string>

#include <gmock/gmock.h>

#include "ndtape/core/named_arrays.hpp"
#include "ndtape/core/print.hpp"
#include "ndtape/ops/views.hpp"
#include "support/arrays.hpp"

namespace ndtape::test {

inline std::string little_endian(std::uint64_t value, int width) {
  std::string bytes;
  for (int byte = 0; byte < width; ++byte) bytes += static_cast<char>(value >> (8 * byte));
  return bytes;
}

/// The elements in C order.
inline std::string bytes_of(const NDArray& x) {
  const NDArray packed = x.contiguous();
  return {detail::raw(packed).bytes(), static_cast<std::size_t>(x.size() * item_size(x.dtype()))};
}

/// Random bits, so that NaN payloads and imaginary parts count too.
inline NDArray noise(const Shape& shape, DType dtype) {
  std::mt19937 random(1);
  std::string bytes(static_cast<std::size_t>(detail::element_count(shape) * item_size(dtype)), '\0');
  for (char& byte : bytes) byte = static_cast<char>(random() % (dtype == DType::boolean ? 2 : 256));
  return detail::from_elements(bytes.data(), shape, dtype);
}

/// Every dtype in every kind of layout.
inline NamedArrays every_kind_of_array(bool with_bfloat16) {
  NamedArrays arrays;
  for (int i = 0; i < detail::dtype_count; ++i) {
    const auto dtype = static_cast<DType>(i);
    if (dtype == DType::bfloat16 && !with_bfloat16) continue;
    const NDArray x = noise({3, 1, 5}, dtype);
    for (const NDArray& view : {x, transpose(x), flip(x), broadcast_to(x, {3, 2, 5}), noise({}, dtype),
                                noise({2, 0}, dtype), noise(Shape::filled(20, 1), dtype)}) {
      arrays.emplace(fmt::format("{} {}", dtype, arrays.size()), view);
    }
  }
  return arrays;
}

/// Arrays that take several blocks to write, and those with the most axes.
inline NamedArrays large_arrays() {
  const NDArray x = noise({3, 2, 70'001}, DType::complex128);
  return {{"whole", x},
          {"flipped", flip(x)},
          {"permuted", permute(x, {2, 0, 1})},
          {"most axes", noise(Shape::filled(max_rank, 1), DType::complex128)}};
}

inline void expect_same_arrays(const NamedArrays& found, const NamedArrays& expected) {
  ASSERT_EQ(found.size(), expected.size());
  for (const auto& [name, x] : expected) {
    ASSERT_TRUE(found.contains(name)) << name;
    const NDArray& y = found.at(name);
    ASSERT_TRUE(y.dtype() == x.dtype() && y.shape() == x.shape() && bytes_of(y) == bytes_of(x)) << name;
  }
}

}  // namespace ndtape::test
