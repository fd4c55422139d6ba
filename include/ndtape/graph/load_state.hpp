#pragma once

// Writing stored values over the arrays of a graph, a layer or an optimiser.

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "ndtape/core/named_arrays.hpp"
#include "ndtape/dispatch/interceptor.hpp"

namespace ndtape {

struct LoadOptions {
  /// Whether every name must be on both sides. Otherwise the others are passed over, and one at least must match.
  bool strict = true;
};

/// What `load_state` passed over, in the order of the names.
struct LoadReport {
  /// The model's arrays that were given no value, and so keep theirs.
  std::vector<std::string> missing;
  /// The given arrays for which the model has no place.
  std::vector<std::string> unused;
};

}  // namespace ndtape

namespace ndtape::detail {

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
inline LoadReport restore(const NamedArrays& arrays, const NamedArrays& values, const Restoring& how) {
  std::vector<std::string> faults;
  LoadReport report;
  for (const auto& [name, array] : arrays) {
    const auto found = values.find(name);
    if (found == values.end()) {
      if (const auto unread = values.unread().find(name); unread != values.unread().end()) {
        faults.push_back(fmt::format("{:?} was not loaded: it holds {}", name, unread->second));
      } else if (how.strict) {
        faults.push_back(fmt::format("{:?} is missing", name));
      }
      report.missing.push_back(name);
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
    if (arrays.contains(name)) continue;
    if (how.strict) faults.push_back(fmt::format("nothing is named {:?}", name));
    report.unused.push_back(name);
  }
  const auto is_known = [&](const auto& entry) { return arrays.contains(entry.first); };
  if (!how.strict && !(arrays.empty() && values.empty()) && std::ranges::none_of(values, is_known)) {
    const auto example = [](const NamedArrays& x) {
      return x.empty() ? "none" : fmt::format("{:?}", x.begin()->first);
    };
    refuse("no name matches: the first that is given is {}, and the first of the model is {}", example(values),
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
  return report;
}

}  // namespace ndtape::detail
