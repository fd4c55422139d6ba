#pragma once

#include <cstdint>
#include <vector>

#include "check/subject.hpp"
#include "ndtape/check/grad_check.hpp"

namespace ndtape::detail::checking {

/// An entry that was checked by itself, and where it lies in the subject.
struct Entry : EntryCheck {
  /// How far off it is; infinite for a NaN.
  double error() const;

  std::int64_t position = 0;
  /// Of the subject's Jacobian, where it has one.
  std::int64_t row = 0;
  /// The smallest step behind its numerical value.
  double step = 0;
};

/// What came of checking one variable. Where the subject has a Jacobian, the entries are those of its columns.
struct Survey {
  std::int64_t count(Verdict verdict) const;
  /// The entries that were judged, by themselves or along a direction.
  std::int64_t covered() const;
  /// The wrong entry that is furthest off.
  const Entry& worst() const;

  Subject::Variable variable{};
  /// The entries that its mask picks, a complex one counting as two.
  std::int64_t picked = 0;
  /// Those that were checked by themselves.
  std::vector<Entry> entries;
  /// For each picked entry of the variable, how many entries of its column were judged.
  std::vector<std::int64_t> judged;
  int directions = 0;
  /// Whether a direction was spoilt by a kink.
  bool met_kinks = false;
  double sensitivity = 0;
};

/// What a survey is for.
enum class Aim : std::uint8_t {
  /// A verdict on every entry.
  verdicts,
  /// Only wrong entries, so that noisy ones need no second look.
  faults,
  /// Only the variables that are too large to check one by one, and only along directions.
  directions,
};

/// Checks every variable: entry by entry as far as the budget goes, and the rest along random directions.
std::vector<Survey> survey(Subject& subject, const CheckOptions& options, random::Generator& generator, Aim aim);

/// The first that found something wrong, or null.
const Survey* first_failure(const std::vector<Survey>& surveys);

}  // namespace ndtape::detail::checking
