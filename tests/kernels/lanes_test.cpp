#include <algorithm>
#include <cstdint>
#include <numeric>
#include <set>
#include <string_view>
#include <vector>

#include "backends/cpu/targets.hpp"
#include "support/fenced_buffer.hpp"
#include "support/simd_targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/lanes_test.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace {

template <class D> void check_partial_access(D d) {
  using T = hn::TFromD<D>;
  for (int count = 0; count <= lane_count<D>; ++count) {
    const test::FencedBuffer<T> from(count);
    const test::FencedBuffer<T> to(count);
    std::iota(from.begin(), from.end(), T{1});
    T lanes[lane_count<D>];
    hn::StoreU(load_partial(d, from.begin(), count), d, lanes);
    for (int i = 0; i < lane_count<D>; ++i) EXPECT_EQ(lanes[i], static_cast<T>(i < count ? i + 1 : 0));
    store_partial(hn::Iota(d, 1), d, to.begin(), count);
    EXPECT_TRUE(std::equal(from.begin(), from.end(), to.begin()));
  }
}

void check_partial_accesses() {
  check_partial_access(hn::ScalableTag<float>());
  check_partial_access(hn::ScalableTag<double>());
  check_partial_access(hn::ScalableTag<std::uint8_t>());
  check_partial_access(hn::CappedTag<std::int32_t, 4>());
  check_partial_access(hn::CappedTag<float, 2>());
}

template <class D> void check_transpose(D d) {
  using T = hn::TFromD<D>;
  constexpr std::int64_t size = lane_count<D>;
  std::vector<T> from(size * (size + 3));
  std::vector<T> to(size * (size + 1));
  std::iota(from.begin(), from.end(), T{1});
  transpose_tile(d, from.data(), size + 3, to.data(), size + 1);
  for (int i = 0; i < size; ++i) {
    for (int j = 0; j <= size; ++j) EXPECT_EQ(to[i * (size + 1) + j], j < size ? from[j * (size + 3) + i] : T{0});
  }
}

void check_transposes() {
  check_transpose(hn::ScalableTag<float>());
  check_transpose(hn::ScalableTag<std::uint64_t>());
  check_transpose(hn::CappedTag<std::uint32_t, 4>());
  check_transpose(hn::CappedTag<float, 2>());
}

}  // namespace
}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ndtape::detail::cpu {
namespace {

HWY_EXPORT(check_partial_accesses);
HWY_EXPORT(check_transposes);

TEST(Lanes, PartialAccessStopsAtTheLastElement) {
  test::for_each_simd_target([] { HWY_DYNAMIC_DISPATCH(check_partial_accesses)(); });
}

TEST(Lanes, TransposeSwapsRowsAndColumns) {
  test::for_each_simd_target([] { HWY_DYNAMIC_DISPATCH(check_transposes)(); });
}

TEST(SimdTargets, EachIsVisitedOnceAndTheBestIsRestored) {
  const std::string_view best = simd_target_name();
  std::set<std::string_view> seen;
  test::for_each_simd_target([&] { EXPECT_TRUE(seen.insert(simd_target_name()).second); });
  EXPECT_TRUE(seen.contains(best));
  EXPECT_TRUE(seen.contains(hwy::TargetName(HWY_STATIC_TARGET)));
  EXPECT_EQ(simd_target_name(), best);
}

}  // namespace
}  // namespace ndtape::detail::cpu
#endif
