#include "ndtape/core/dtype.hpp"

#include <algorithm>
#include <ostream>

namespace ndtape {
namespace {

DType promote_integers(DType a, DType b) {
  if (detail::is_unsigned(a) == detail::is_unsigned(b)) return std::max(a, b);
  const auto [with_sign, without] = std::minmax(a, b);
  if (item_size(with_sign) > item_size(without)) return with_sign;
  if (without == DType::uint64) return DType::float64;
  return without == DType::uint8 ? DType::int16 : without == DType::uint16 ? DType::int32 : DType::int64;
}

}  // namespace

DType promote_types(DType a, DType b) {
  if (a == b) return a;
  if (is_integer(a) && is_integer(b)) return promote_integers(a, b);
  if (detail::is_half(a) && detail::is_half(b)) return DType::float32;
  const auto [low, high] = std::minmax(a, b);
  return low == DType::float64 ? DType::complex128 : high;
}

std::string_view to_string(DType dtype) {
  constexpr std::string_view names[detail::dtype_count] = {"boolean",  "int8",    "int16",   "int32",     "int64",
                                                           "uint8",    "uint16",  "uint32",  "uint64",    "float16",
                                                           "bfloat16", "float32", "float64", "complex64", "complex128"};
  return names[static_cast<int>(dtype)];
}

std::ostream& operator<<(std::ostream& stream, DType dtype) { return stream << to_string(dtype); }

}  // namespace ndtape
