#pragma once

#include "compiler/plan.hpp"
#include "compiler/scan_body.hpp"

namespace ndtape::detail::compiling {

/// The plan of one step of a scan, for the outputs that are wanted, and the loop around it.
class ScanPlan {
 public:
  ScanPlan(const ScanBody& body, Mask wanted);

  bool reads(std::size_t input) const { return needed_[input]; }
  bool writes(std::size_t output) const { return wanted_[output]; }
  const Plan& step() const noexcept { return plan_; }

  /// It touches only the inputs that it reads and the outputs that it writes.
  void run(const Call& call) const;

 private:
  Mask wanted_, needed_;
  Plan plan_;
};

}  // namespace ndtape::detail::compiling
