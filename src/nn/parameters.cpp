#include "nn/parameters.hpp"

#include <map>
#include <string>

#include <fmt/format.h>

#include "ndtape/autodiff/tape.hpp"

namespace ndtape::detail {

bool same_parameter(const NDArray& a, const NDArray& b) {
  if (raw(a).bytes() != raw(b).bytes() || a.size() != b.size()) return false;
  const Extent first = extent_of(raw(a)), second = extent_of(raw(b));
  return static_cast<const Layout&>(raw(a)) == raw(b) ||
         (first.end - first.begin == a.size() && first.begin == second.begin && first.end == second.end);
}

std::vector<std::size_t> distinct_parameters(std::string_view caller, const std::vector<NDArray>& parameters) {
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

void restore(const NamedArrays& arrays, const NamedArrays& values, const Restoring& how) {
  std::vector<std::string> faults;
  for (const auto& [name, array] : arrays) {
    const auto found = values.find(name);
    if (found == values.end()) {
      if (how.strict) faults.push_back(fmt::format("{:?} is missing", name));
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
  constexpr std::size_t most_shown = 12;
  if (const std::size_t count = faults.size(); count > most_shown) {
    faults.resize(most_shown);
    faults.push_back(fmt::format("and {} more", count - most_shown));
  }
  if (!faults.empty()) refuse("{}", fmt::format("{}", fmt::join(faults, "; ")));
  without_recording([&] {
    for (const auto& [name, value] : values) {
      if (const auto found = arrays.find(name); found != arrays.end()) found->second.assign(value);
    }
  });
}

}  // namespace ndtape::detail
