#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <string_view>
#include <vector>

#include "ndtape/autodiff/tape.hpp"
#include "ndtape/core/named_arrays.hpp"

namespace ndtape::detail {

/// Tied weights may be listed as an array and as its transpose.
inline bool same_parameter(const NDArray& a, const NDArray& b) {
  if (raw(a).bytes() != raw(b).bytes() || a.size() != b.size()) return false;
  const Extent first = extent_of(raw(a)), second = extent_of(raw(b));
  return static_cast<const Layout&>(raw(a)) == raw(b) ||
         (first.end - first.begin == a.size() && first.begin == second.begin && first.end == second.end);
}

/// The positions of the parameters that do not repeat an earlier one. Refuses an array that cannot be trained.
inline std::vector<std::size_t> distinct_parameters(std::string_view caller, const std::vector<NDArray>& parameters) {
  std::vector<std::size_t> distinct;
  std::multimap<const char*, const NDArray*> seen;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const NDArray& x = parameters[i];
    if (!x.defined()) fail(caller, "parameter {} is undefined", i);
    require_data(caller, x, fmt::format("parameter {}", i));
    if (!is_inexact(x.dtype())) fail(caller, "parameter {} is {}, and must be floating or complex", i, x.dtype());
    if (storage(x).read_only || is_broadcast(raw(x)))
      fail(caller, "parameter {} cannot be written to; copy() it first", i);
    auto [other, end] = seen.equal_range(raw(x).bytes());
    while (other != end && !same_parameter(*other->second, x)) ++other;
    if (other != end) continue;
    seen.emplace(raw(x).bytes(), &x);
    distinct.push_back(i);
  }
  return distinct;
}

}  // namespace ndtape::detail
