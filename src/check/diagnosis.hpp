#pragma once

#include <span>
#include <string>
#include <vector>

#include "check/audit.hpp"
#include "check/examination.hpp"

namespace ndtape::detail::checking {

struct Diagnosis {
  /// From the most to blame; empty where nothing could be blamed.
  std::vector<std::string> culprits;
  /// The report's lines on them.
  std::string text;
};

/// Finds what is at fault, and ranks it by how much of the error it explains. `lower_orders` holds the subjects that
/// passed, from the function's own.
Diagnosis diagnose(const Examination& failed, std::span<const Subject> lower_orders, const CheckOptions& options,
                   random::Generator& generator);

/// The diagnosis of ops that are wrong by themselves, where the whole function does not show it.
Diagnosis blame(const std::vector<Fault>& faults, const Trace& trace);

}  // namespace ndtape::detail::checking
