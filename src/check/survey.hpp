#pragma once

#include <cstdint>
#include <vector>

#include "check/subject.hpp"
#include "ndtape/check/check_gradients.hpp"

namespace ndtape::detail {

/// What came of checking one variable.
struct Survey {
  std::int64_t count(Verdict verdict) const;
  /// The wrong entry that is furthest off.
  const EntryCheck& worst() const;

  const Subject::Variable* variable = nullptr;
  /// The entries that its mask picks, a complex one counting as two.
  std::int64_t picked = 0;
  /// Those that were checked by themselves.
  std::vector<EntryCheck> entries;
  /// Those that were judged, by themselves or along a direction.
  std::int64_t covered = 0;
  int directions = 0;
  double sensitivity = 0;
};

/// Checks every variable: entry by entry as far as the budget goes, and the rest along random directions.
std::vector<Survey> survey(const Subject& subject, const CheckOptions& options, random::Generator& generator);

/// The first that found something wrong, or null.
const Survey* first_failure(const std::vector<Survey>& surveys);

}  // namespace ndtape::detail
