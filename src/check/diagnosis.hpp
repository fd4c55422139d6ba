#pragma once

#include <string>
#include <vector>

#include "check/subject.hpp"

namespace ndtape::detail {

struct Diagnosis {
  /// Empty where nothing could be blamed.
  std::string culprit;
  std::string text;
};

/// Finds the op at fault by checking each recorded op on its own inputs. `orders` holds the problem, its gradient's
/// problem and so on, up to the one that failed.
Diagnosis diagnose(const std::vector<Problem>& orders, random::Generator& generator);

}  // namespace ndtape::detail
