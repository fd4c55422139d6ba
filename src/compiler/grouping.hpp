#pragma once

#include <span>
#include <vector>

#include "compiler/nest.hpp"

namespace ndtape::detail::compiling {

/// Steps that can run as one loop, in their order; or one step without a nest.
struct Group {
  Shape domain;
  std::vector<Member> members;
};

struct GroupingStyle {
  /// Whether short axes are unrolled. Otherwise every axis belongs to the domain.
  bool unrolls;
  /// Whether only steps that keep their bits are fused.
  bool exact;
};

/// The steps as groups, in an order in which they can run. Each step joins the first group that needs it if it can, so
/// a value is computed where it is used.
std::vector<Group> group_steps(std::span<const Step* const> steps, const Trace& trace, GroupingStyle style);

}  // namespace ndtape::detail::compiling
