#pragma once

// Checking ops by themselves, on the inputs that they really got.

#include <map>
#include <string>
#include <vector>

#include "check/trace.hpp"
#include "ndtape/check/grad_check.hpp"

namespace ndtape::detail::checking {

/// What is wrong with one call of an op.
struct Fault {
  /// Whether it is too large for a solver's tolerance or a rounded constant.
  bool matters() const { return size > 5e-5; }

  std::string op = {};
  std::int64_t place = 0;
  /// It follows the op's name and place.
  std::string text;
  /// As a fraction of the op's largest gradient.
  double size = 0;
};

struct Audit {
  /// At most one for each op, from the largest.
  std::vector<Fault> faults;
  /// The calls that were checked, and those that there are.
  std::int64_t checked = 0, calls = 0;
  /// A custom op that computes in float32 behind an interface of doubles.
  std::string hides_float32;
};

/// Checks the custom ops' rules up to an order. `suspects` gives, for some ops by name, the one call to look at
/// closely.
Audit audit_custom_ops(const Subject& subject, const Trace& trace, int order, const CheckOptions& options,
                       random::Generator& generator, const std::map<std::string, std::int64_t>& suspects = {});

/// The same for the library's own ops, of which it takes a few calls each.
Audit audit_built_in_ops(const Subject& subject, const Trace& trace, int order, const CheckOptions& options,
                         random::Generator& generator);

}  // namespace ndtape::detail::checking
