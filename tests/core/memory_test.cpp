// Who owns memory: the program that lends it, temporaries that give it up, and the cache.

#include "ndtape/core/memory.hpp"

#include <thread>

#include "ndtape/ops/ops.hpp"
#include "support/arrays.hpp"

#ifndef __has_feature
#define __has_feature(feature) 0  // NOLINT(bugprone-reserved-identifier)
#endif

namespace ndtape::test {
namespace {

using testing::ElementsAre;

TEST(Borrow, SeesAndWritesTheProgramsMemory) {
  double memory[] = {0, 1, 2, 3, 4, 5};
  const NDArray x = borrow(memory, {2, 3});
  memory[0] = 9;
  x(1) += 10;
  EXPECT_THAT(x, Are({9, 1, 2, 13, 14, 15}));
  EXPECT_EQ(memory[5], 15);
}

TEST(Borrow, TakesNegativeZeroAndOverlappingStrides) {
  double memory[] = {0, 1, 2, 3, 4, 5};
  const NDArray backwards = borrow(memory + 4, {2, 3}, {1, -2}), windows = borrow(memory, {3, 2}, {1, 1});
  EXPECT_THAT(backwards, Are({4, 2, 0, 5, 3, 1}));
  EXPECT_THAT(sum(windows, 1), Are({1, 3, 5}));
  EXPECT_THAT(error_of([&] { windows += 1; }), Says("add", "overlap"));
  EXPECT_THAT(error_of([&] { borrow(memory, {2}, {0}) = 1; }), Says("assign", "broadcast"));
  backwards(0) = -1;
  EXPECT_THAT(memory, ElementsAre(-1, 1, -1, 3, -1, 5));
}

TEST(Borrow, TwoArraysOverOneBufferStillOverlap) {
  int memory[] = {1, 2, 3, 4};
  borrow(memory + 1, {3}) += borrow(memory, {3});
  EXPECT_THAT(memory, ElementsAre(1, 3, 5, 7));
}

TEST(Borrow, ConstMemoryIsReadOnly) {
  const double memory[] = {1, 2};
  NDArray x = borrow(memory, {2});
  EXPECT_THAT(error_of([&] { x(0) = 5; }), Says("assign", "read-only"));
  EXPECT_THAT(error_of([&] { x(x > 0) = 5; }), Says("assign", "read-only"));
  EXPECT_THAT(error_of([&] { exp(in_place(x)); }), Says("exp", "read-only"));
  EXPECT_THAT(error_of([&] { x.data<double>(); }), Says("data", "read-only"));
  EXPECT_EQ(x.data<const double>(), memory);
  EXPECT_THAT(x.copy() += 1, Are({2, 3}));
}

TEST(Borrow, CallsTheDeleterOnceAfterTheLastView) {
  int memory[] = {1, 2, 3};
  std::vector<int*> deleted;
  NDArray view = borrow(memory + 2, {3}, {-1}, [&](int* data) { deleted.push_back(data); })(range(1, none));
  EXPECT_THAT(view, Are({2, 1}));
  EXPECT_THAT(deleted, ElementsAre());
  view = view.copy();
  EXPECT_THAT(deleted, ElementsAre(memory + 2));
}

TEST(Borrow, CallsTheDeleterOnceWhereItFails) {
  int memory[4] = {}, calls = 0;
  const auto refusal = [&](int* data, const Shape& shape, const Strides& strides) {
    return error_of([&] { borrow(data, shape, strides, [&](int*) { ++calls; }); });
  };
  EXPECT_THAT(refusal(memory, {-1}, {1}), Says("borrow", "negative"));
  EXPECT_THAT(refusal(memory, {2, 2}, {1}), Says("borrow", "do not match"));
  EXPECT_THAT(refusal(memory, {2}, {INT64_MIN}), Says("borrow", "past any memory"));
  EXPECT_THAT(refusal(nullptr, {2}, {1}), Says("borrow", "null"));
  EXPECT_EQ(refusal(nullptr, {0}, {1}), "no error");
  EXPECT_EQ(calls, 5);
}

TEST(Temporary, LendsItsBufferToTheResult) {
  NDArray x = counting({4});
  const double* buffer = x.data<const double>();
  const NDArray y = 1 - square(std::move(x)) * counting({1});
  EXPECT_EQ(y.data<double>(), buffer);
  EXPECT_THAT(y, Are({1, 1, 1, 1}));
}

TEST(Temporary, KeepsMemoryThatAnythingElseCanSee) {
  const NDArray named = counting({4});
  double memory[] = {0, 1, 2, 3};
  NDArray exposed = counting({4}), accessed = counting({4});
  const double* pointer = exposed.data<double>();
  const auto accessor = accessed.accessor<const double, 1>();
  const NDArray results[] = {
      -named, -NDArray(named), -named(all()), -borrow(memory, {4}), -std::move(exposed), -std::move(accessed)};
  for (const NDArray& y : results) {
    EXPECT_THAT(y, Are({0, -1, -2, -3}));
    EXPECT_NE(y.data<double>(), pointer);
  }
  EXPECT_THAT(named, Are({0, 1, 2, 3}));
  EXPECT_EQ(memory[3], 3);
  EXPECT_EQ(accessor(3), 3);
}

TEST(Temporary, GivesTheRightResultWhereItsBufferDoesNotFit) {
  const auto alone = [](NDArray view) { return view; };
  NDArray flipped = alone(flip(counting({3}))), spread = alone(broadcast_to(ones({1}), {3}));
  EXPECT_THAT(std::move(flipped) + 1, Are({3, 2, 1}));
  EXPECT_THAT(std::move(spread) + counting({3}, DType::float32), Are({1, 2, 3}));
  EXPECT_THAT(counting({2, 1}) + counting({2}), Are({0, 1, 1, 2}));
  EXPECT_THAT(counting({3}, DType::int64) / 2, Are({0, 0.5, 1}));
  EXPECT_THAT(counting({3}) > 0, Are({0, 1, 1}));
}

TEST(MemoryCache, KeepsFreedBuffersUpToItsCap) {
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
  GTEST_SKIP() << "nothing is cached under AddressSanitizer";
#endif
  constexpr std::size_t mebibyte = 1 << 20;
  const auto allocate_and_free = [](int count) {
    std::vector<NDArray> arrays(static_cast<std::size_t>(count));
    for (NDArray& x : arrays) x = empty({mebibyte}, DType::uint8);
  };
  release_cached_memory();
  allocate_and_free(6);
  EXPECT_EQ(cached_memory(), 6 * mebibyte);
  allocate_and_free(2);
  EXPECT_EQ(cached_memory(), 6 * mebibyte);
  set_memory_cache_limit(3 * mebibyte);
  EXPECT_EQ(cached_memory(), 3 * mebibyte);
  allocate_and_free(6);
  empty({4 * mebibyte}, DType::uint8);
  EXPECT_EQ(cached_memory(), 3 * mebibyte);
  release_cached_memory();
  EXPECT_EQ(cached_memory(), 0);
  set_memory_cache_limit(512 * mebibyte);
}

TEST(MemoryCache, AnArrayOutlivesTheThreadThatMadeIt) {
  NDArray x;
  std::thread([&] { x = counting({3}) + 1; }).join();
  EXPECT_THAT(x, Are({1, 2, 3}));
  std::thread([&] { x = x * 2; }).join();
  EXPECT_THAT(x, Are({2, 4, 6}));
}

}  // namespace
}  // namespace ndtape::test
