#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "backends/dense.hpp"
#include "backends/reference/kernels.hpp"
#include "ndtape/core/pool.hpp"
#include "ndtape/ops/ranking.hpp"

namespace ndtape::detail::reference {
namespace {

using std::int64_t;
using std::uint64_t;

/// An integer that orders as `x` does, so that one sort serves every dtype. NaN comes last, and the zeros are equal.
template <class T> uint64_t key_of(T x) {
  constexpr uint64_t sign = uint64_t{1} << 63;
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(x)) return ~uint64_t{0};
    const auto bits = std::bit_cast<uint64_t>(x == 0 ? 0.0 : static_cast<double>(x));
    return (bits & sign) != 0 ? ~bits : bits | sign;
  } else {
    return convert<uint64_t>(x) ^ (std::is_signed_v<T> ? sign : 0);
  }
}

Buffer<uint64_t> keys_of(const KernelCall& call, int input) {
  Buffer<uint64_t> keys(call.input(input).shape);
  visit_dtype(ordered_types, call.input(input).dtype, [&]<class T>(T) {
    const Dense<T> x(call, input);
    std::transform(x.begin(), x.end(), keys.begin(), key_of<T>);
  });
  return keys;
}

void rank_rows(const KernelCall& call) {
  const auto& p = params<RankingParams>(call);
  const Buffer<uint64_t> keys = keys_of(call, 0);
  const int64_t size = call.input(0).shape[-1];
  share_work(call.output().size / p.count, 32 * size, [&](int64_t begin, int64_t end) {
    PoolVector<std::pair<uint64_t, int64_t>> row(size);
    for (int64_t r = begin; r < end; ++r) {
      for (int64_t i = 0; i < size; ++i) row[i] = {p.descending ? ~keys[r * size + i] : keys[r * size + i], i};
      std::nth_element(row.begin(), row.begin() + p.count, row.end());
      std::sort(row.begin(), row.begin() + p.count);
      for (int64_t i = 0; i < p.count; ++i) call.output().data<int64_t>()[r * p.count + i] = row[i].second;
    }
  });
}

void searchsorted(const KernelCall& call) {
  const bool right = params<SearchParams>(call).right, shared = call.input(0).shape.rank() == 1;
  const int64_t size = call.input(0).shape[-1], each = shared ? call.output().size : call.output().shape[-1];
  // A long double holds the numbers of every dtype, so the two inputs need no common one.
  PoolVector<long double> values;
  values.reserve(static_cast<std::size_t>(call.output().size));
  visit_dtype(ordered_types + half_types, call.input(1).dtype, [&]<class T>(T) {
    for (const T x : Dense<T>(call, 1)) values.push_back(static_cast<std::conditional_t<HalfNumber<T>, float, T>>(x));
  });
  const auto precedes = [](long double a, long double b) { return is_nan(b) ? !is_nan(a) : a < b; };
  // Only the elements that a search visits are read.
  visit_dtype(ordered_types, call.input(0).dtype, [&]<class T>(T) {
    const Dense<T> sorted(call, 0);
    for (int64_t i = 0; i < call.output().size; ++i) {
      const T* const row = sorted.begin() + i / each * size;
      const auto before = [&](T x) { return right ? !precedes(values[i], x) : precedes(x, values[i]); };
      call.output().data<int64_t>()[i] = std::partition_point(row, row + size, before) - row;
    }
  });
}

}  // namespace

void add_sorting(const OpTable& table) {
  add_untyped_kernel(table, "rank_rows", ordered_types, rank_rows);
  add_untyped_kernel(table, "searchsorted", ordered_types, searchsorted);
}

}  // namespace ndtape::detail::reference
