#pragma once

// The types in which quantised weights are stored, and which arrays cannot have.

#include <cstdint>
#include <string_view>

#include "ndtape/core/ndarray.hpp"

namespace ndtape::detail::importing::onnx {

inline constexpr std::string_view narrow_type_words = "8-bit floats or numbers of fewer bits";

/// The width of such a TensorProto.DataType, and 0 for any other.
int narrow_bits(std::int64_t code);

/// The elements that are packed in `bytes`, from the low bits up: floats as float32, and integers as int8.
NDArray widened_elements(const NDArray& bytes, std::int64_t code, const Shape& shape);

}  // namespace ndtape::detail::importing::onnx
