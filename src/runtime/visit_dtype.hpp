#pragma once

#include <complex>
#include <cstdint>

#include "ndtape/core/dtype.hpp"

namespace ndtape::detail {

template <class... T> struct Types {
  template <class... U> constexpr Types<T..., U...> operator+(Types<U...>) const { return {}; }
};

inline constexpr Types<bool> boolean_types;
inline constexpr Types<std::int8_t, std::int16_t, std::int32_t, std::int64_t, std::uint8_t, std::uint16_t,
                       std::uint32_t, std::uint64_t>
    integer_types;
inline constexpr Types<Float16, BFloat16> half_types;
inline constexpr Types<float, double> float_types;
inline constexpr Types<std::complex<float>, std::complex<double>> complex_types;

// Half types compute in float32, so these sets leave them out.
inline constexpr auto real_types = integer_types + float_types;
inline constexpr auto ordered_types = boolean_types + real_types;
inline constexpr auto inexact_types = float_types + complex_types;
inline constexpr auto number_types = real_types + complex_types;
inline constexpr auto computed_types = boolean_types + number_types;

inline constexpr auto all_types = computed_types + half_types;

/// Calls `f(T{})` for each type.
template <class... T, class F> void for_each_type(Types<T...>, const F& f) { (f(T{}), ...); }

/// Calls `f(T{})` for the type, among these, that has this dtype.
template <class... T, class F> void visit_dtype(Types<T...>, DType dtype, const F& f) {
  if (!((dtype == dtype_of<T> && (f(T{}), true)) || ...)) refuse("{} is not supported", dtype);
}

template <class F> void visit_dtype(DType dtype, const F& f) { visit_dtype(all_types, dtype, f); }

}  // namespace ndtape::detail
