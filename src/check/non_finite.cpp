#include "check/non_finite.hpp"

#include <cmath>
#include <cstring>

#include "runtime/arena.hpp"
#include "runtime/strided_loop.hpp"
#include "runtime/visit_dtype.hpp"

namespace ndtape::detail {
namespace {

template <class T> Flaws flaws_in(const T& value) {
  if constexpr (ComplexNumber<T>) {
    return flaws_in(value.real()) | flaws_in(value.imag());
  } else if constexpr (HalfNumber<T>) {
    return flaws_in(static_cast<float>(value));
  } else {
    return static_cast<Flaws>((std::isnan(value) ? has_nan : 0) | (std::isinf(value) ? has_infinity : 0));
  }
}

/// The usual answer, in a loop that the compiler vectorises: only a finite number less itself is 0.
template <class T> bool all_finite(const T* values, std::int64_t count) {
  std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t> any = 0, bits = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    const T zero = values[i] - values[i];  // NOLINT(misc-redundant-expression)
    std::memcpy(&bits, &zero, sizeof(T));
    any |= bits;
  }
  return any == 0;
}

bool can_have_flaws(const NDArray& x) { return x.defined() && is_inexact(x.dtype()) && has_data(storage(x)); }

}  // namespace

Flaws flaws_of(const NDArray& x) {
  if (!can_have_flaws(x)) return 0;
  Flaws found = 0;
  visit_dtype(inexact_types + half_types, x.dtype(), [&]<class T>(T) {
    if constexpr (std::is_floating_point_v<T>) {
      if (x.is_contiguous() && all_finite(raw(x).data<T>(), x.size())) return;
    }
    char* const first = raw(x).bytes();
    StridedLoop<1>(x.shape(), {&raw(x)}).for_each([&](const auto& at) {
      found |= flaws_in(element_at<T>(first, at[0]));
    });
  });
  return found;
}

void mark_flaws(const NDArray& x, const Shape& shape, PoolVector<Flaws>& marks) {
  if (!can_have_flaws(x)) return;
  visit_dtype(inexact_types + half_types, x.dtype(), [&]<class T>(T) {
    char* const first = raw(x).bytes();
    Flaws* mark = marks.data();
    StridedLoop<1>(shape, {&raw(x)}, Visit::in_order).for_each([&](const auto& at) {
      *mark++ |= flaws_in(element_at<T>(first, at[0]));
    });
  });
}

Scalar broadcast_element(const NDArray& x, const Ints& index) {
  std::int64_t offset = 0;
  for (int axis = -x.rank(); axis < 0; ++axis) offset += x.shape()[axis] == 1 ? 0 : index[axis] * x.strides()[axis];
  Scalar value;
  visit_dtype(x.dtype(), [&]<class T>(T) { value = raw(x).data<T>()[offset]; });
  return value;
}

}  // namespace ndtape::detail
