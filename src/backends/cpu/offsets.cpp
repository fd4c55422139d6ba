#include "backends/cpu/offsets.hpp"

#include <algorithm>

#include "backends/cpu/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/offsets.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;

bool add_indices(int64_t* HWY_RESTRICT offsets, const int64_t* HWY_RESTRICT indices, int64_t step, int64_t count,
                 int64_t size, int64_t stride, bool wrap, bool fresh) {
  // Unsigned numbers wrap, and signs that are gathered by an "or" need no comparisons of 64-bit integers.
  using Word = std::uint64_t;
  const Word last = size - 1, wrapped = wrap ? size : 0;
  const auto with_step = [&](auto known_step) HWY_ATTR {
    Word outside = 0;
    for (int64_t i = 0; i < count; ++i) {
      const Word given = indices[i * known_step], index = given + (wrapped & -(given >> 63));
      outside |= index | (last - index);
      offsets[i] = static_cast<int64_t>(offsets[i] + index * stride);
    }
    return outside >> 63 == 0;
  };
  if (fresh) std::fill_n(offsets, count, 0);
  return step == 1   ? with_step(std::integral_constant<int64_t, 1>())
         : step == 2 ? with_step(std::integral_constant<int64_t, 2>())
                     : with_step(step);
}

}  // namespace
}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ndtape::detail::cpu {

HWY_EXPORT(add_indices);

bool add_offsets(std::int64_t* offsets, const std::int64_t* indices, std::int64_t step, std::int64_t count,
                 std::int64_t size, std::int64_t stride, bool wrap, bool fresh) {
  return HWY_DYNAMIC_DISPATCH(add_indices)(offsets, indices, step, count, size, stride, wrap, fresh);
}

}  // namespace ndtape::detail::cpu
#endif
