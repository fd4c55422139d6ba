#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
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

/// By address, since two borrowed arrays can share memory without sharing a storage.
inline bool memory_overlaps(const Storage& a, const Storage& b) {
  const auto first = reinterpret_cast<std::uintptr_t>(a.data), second = reinterpret_cast<std::uintptr_t>(b.data);
  return first < second + b.bytes && second < first + a.bytes;
}

struct Restoring {
  /// Whether both must have the same names. Otherwise those that only one has are passed over, unless all are.
  bool strict = true;
  bool same_dtypes = false;
};

/// Writes `values`, as they are now, over the arrays of the same names. Where any does not fit it lists the faults, and
/// writes nothing.
inline void restore(const NamedArrays& arrays, const NamedArrays& values, const Restoring& how) {
  std::vector<std::string> faults;
  for (const auto& [name, array] : arrays) {
    const auto found = values.find(name);
    if (found == values.end()) {
      if (const auto unread = values.unread().find(name); unread != values.unread().end()) {
        faults.push_back(fmt::format("{:?} was not loaded: it holds {}", name, unread->second));
      } else if (how.strict) {
        faults.push_back(fmt::format("{:?} is missing", name));
      }
      continue;
    }
    const NDArray& value = found->second;
    require_data(unnamed, value, fmt::format("{:?}", name));
    require_data(unnamed, array, fmt::format("the array for {:?}", name));
    if (value.shape() != array.shape() || kind_of(value.dtype()) != kind_of(array.dtype()) ||
        (how.same_dtypes && value.dtype() != array.dtype())) {
      faults.push_back(
          fmt::format("{:?} is {} {}, not {} {}", name, value.dtype(), value.shape(), array.dtype(), array.shape()));
    } else if (storage(array).read_only || is_broadcast(raw(array))) {
      faults.push_back(fmt::format("the array for {:?} cannot be written to", name));
    }
  }
  for (const auto& [name, value] : values) {
    if (how.strict && !arrays.contains(name)) faults.push_back(fmt::format("nothing is named {:?}", name));
  }
  const auto is_known = [&](const auto& entry) { return arrays.contains(entry.first); };
  if (!how.strict && !(arrays.empty() && values.empty()) && std::ranges::none_of(values, is_known)) {
    const auto example = [](const NamedArrays& x) {
      return x.empty() ? "none" : fmt::format("{:?}", x.begin()->first);
    };
    refuse("no name matches: the first that is given is {}, and the first of the layer is {}", example(values),
           example(arrays));
  }
  constexpr std::size_t most_shown = 12;
  if (const std::size_t count = faults.size(); count > most_shown) {
    faults.resize(most_shown);
    faults.push_back(fmt::format("and {} more", count - most_shown));
  }
  // fmt::join would need <fmt/format.h>, which is slow to compile.
  std::string list;
  for (const std::string& fault : faults) list += (list.empty() ? "" : "; ") + fault;
  if (!list.empty()) refuse("{}", list);
  without_recording([&] {
    std::vector<std::pair<NDArray, NDArray>> writes;
    for (const auto& [name, value] : values) {
      const auto found = arrays.find(name);
      if (found == arrays.end()) continue;
      const Storage& source = storage(value);
      const bool overwritten =
          std::ranges::any_of(writes, [&](const auto& write) { return memory_overlaps(storage(write.first), source); });
      writes.emplace_back(found->second, overwritten ? value.copy() : value);
    }
    for (const auto& [array, value] : writes) array.assign(value);
  });
}

}  // namespace ndtape::detail
