// The tuned gathers, scatters and sorts against the reference.

#include "kernels/backends.hpp"
#include "ndtape/ops/ops.hpp"
#include "support/arrays.hpp"
#include "support/simd_targets.hpp"

namespace ndtape::test {
namespace {

using Arrays = std::vector<NDArray>;

NDArray places(std::int64_t size, const Shape& shape, int seed) {
  return random::Generator(seed).integers(-size, size, shape);
}

std::vector<DType> dtypes_of(std::string_view op) {
  std::vector<DType> dtypes;
  for (const TunedKernel& kernel : tuned_kernels(Family::rearranging)) {
    if (kernel.op.name() == op) dtypes.push_back(kernel.dtype);
  }
  EXPECT_FALSE(dtypes.empty()) << op;
  return dtypes;
}

TEST(CpuIndexing, GathersAsTheReferenceDoesFromEveryLayout) {
  const NDArray few = places(5, {2, 3}, 1), each = places(7, {6, 5, 9}, 2), narrow = few.astype(DType::int8);
  for (const DType dtype : dtypes_of("take")) {
    for (const NamedLayout& layout : layouts_of(noise({6, 5, 7}, dtype, 1))) {
      const NDArray& x = layout.array;
      expect_as_on_reference([&] {
        return Arrays{take(x, few, 0), take(x, narrow, 1),      take(x, transpose(few), 2), take_along_axis(x, each, 2),
                      x(few, narrow),  x(few(0, 0), all(), few)};
      });
    }
  }
}

TEST(CpuIndexing, ScattersAsTheReferenceDoesWhereIndicesRepeat) {
  const NDArray rows = places(6, {40}, 1), each = places(7, {6, 30}, 2);
  for (const DType dtype : dtypes_of("put")) {
    const NDArray x = noise({6, 7}, dtype, 1), slices = noise({40, 7}, dtype, 2), cells = noise({6, 30}, dtype, 3);
    expect_as_on_reference([&] {
      Arrays y{scatter_update(x, rows, slices),
               scatter_add(x, rows, slices),
               scatter_add(x, rows, slices(all(), range(0, 1))),
               scatter_update(x, rows, slices(0, 0)),
               scatter_along_axis(x, each, cells, 1),
               scatter_add(x, rows(range(0, 2)), slices(0))};
      if (!is_complex(dtype)) y.insert(y.end(), {scatter_max(x, rows, slices), scatter_min(x, rows, slices)});
      return y;
    });
  }
}

TEST(CpuIndexing, CrossesChunksAndThreads) {
  const NDArray x = noise({70, 2100}, DType::float32, 1), columns = places(2100, {2500}, 2),
                each = places(2100, {70, 1100}, 3), mask = x > 1;
  expect_as_on_reference([&] {
    return Arrays{take(x, columns, 1), take_along_axis(x, each, 1), x(mask),
                  scatter_add(x, columns, take(x, columns, 1), 1),
                  scatter_update(x, columns, take(-x, flip(columns), 1), 1)};
  });
}

TEST(CpuIndexing, WritesNothingIfAnyIndexIsOutOfRange) {
  const NDArray x = zeros({5}), indices = zeros({3000}, DType::int64);
  for (const std::int64_t bad : {std::int64_t{5}, std::int64_t{-6}, INT64_MAX, INT64_MIN}) {
    indices(2999) = bad;
    const std::string cause = fmt::format("index {} is out of range", bad);
    EXPECT_THAT(error_of([&] { take(x, indices, 0); }), testing::HasSubstr(cause));
    EXPECT_THAT(error_of([&] { find_op("put").run_into({x}, {x, ones({}), indices}); }), testing::HasSubstr(cause));
    EXPECT_THAT(x, Are({0, 0, 0, 0, 0}));
    const NDArray taken = ones({3000});
    EXPECT_THAT(error_of([&] { find_op("take").run_into({taken}, {x, indices}); }), testing::HasSubstr(cause));
    EXPECT_THAT(min(taken), Are({1}));
  }
}

TEST(CpuIndexing, FindsTheElementsThatAreNotZero) {
  for (const DType dtype : dtypes_of("argwhere")) {
    for (const Shape& shape : {Shape{}, Shape{0, 2}, Shape{1500}, Shape{3, 5, 7}}) {
      const NDArray x = where(noise(shape, DType::boolean, 1), noise(shape, dtype, 2), false);
      expect_as_on_reference([&] { return Arrays{argwhere(x), argwhere(transpose(x))}; });
    }
  }
}

TEST(CpuSorting, RanksAsTheReferenceDoesWithTiesAndNaN) {
  for (const DType dtype : dtypes_of("rank_rows")) {
    for (const std::int64_t size : {1, 9, 64, 65, 700}) {
      const NDArray x = noise({2, size}, dtype, 1);
      if (is_floating(dtype) && size > 5) x(0, range(0, 5)) = array<double>({NAN, 0.0, -INFINITY, -0.0, -NAN});
      expect_as_on_reference([&] {
        return Arrays{argsort(x), argsort(x, -1, {.descending = true}), topk(x, 1).indices,
                      topk(x, (size + 9) / 10, {.largest = false}).indices};
      });
    }
  }
}

TEST(CpuSorting, TellsApartWideKeysThatDifferOnlyInTheirLastBits) {
  const NDArray x =
      places(40, {3, 3000}, 1) + where(noise({3, 3000}, DType::boolean, 2), INT64_MAX - 50, INT64_MIN + 50);
  expect_as_on_reference([&] { return Arrays{argsort(x), topk(x, 5).indices, topk(x, 300).indices}; });
}

TEST(CpuSorting, SearchesAsTheReferenceDoes) {
  for (const DType dtype : dtypes_of("searchsorted")) {
    for (const std::int64_t size : {0, 1, 2, 37}) {
      const NDArray x = noise({3, size}, dtype, 1), wanted = concat({noise({3, 20}, dtype, 2), x}, 1);
      if (is_floating(dtype) && size > 0) x(0, 0) = wanted(0, 0) = NAN;
      const NDArray sorted = sort(x);
      expect_as_on_reference([&] {
        return Arrays{searchsorted(sorted, wanted), searchsorted(sorted(0), wanted, {.right = true})};
      });
    }
  }
}

}  // namespace
}  // namespace ndtape::test
