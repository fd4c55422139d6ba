#include "ndtape/core/scalar.hpp"

#include <utility>

#include "runtime/visit_dtype.hpp"

namespace ndtape {

bool detail::fits(const Scalar& integer, DType dtype) {
  bool result = false;
  visit_dtype(integer_types, dtype, [&]<class T>(T) {
    result = is_unsigned(integer.dtype()) ? std::in_range<T>(integer.to<std::uint64_t>())
                                          : std::in_range<T>(integer.to<std::int64_t>());
  });
  return result;
}

std::string to_string(const Scalar& value) {
  std::string text;
  detail::visit_dtype(value.dtype(), [&]<class T>(T) {
    if constexpr (detail::ComplexNumber<T>) {
      text = fmt::format("{}{:+}j", value.to<T>().real(), value.to<T>().imag());
    } else if constexpr (detail::HalfNumber<T>) {
      text = fmt::format("{}", value.to<float>());
    } else {
      text = fmt::format("{}", value.to<T>());
    }
  });
  return text;
}

}  // namespace ndtape
