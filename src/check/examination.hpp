#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "check/judge.hpp"
#include "check/survey.hpp"

namespace ndtape::detail::checking {

/// A line along which the checked slope is wrong.
struct Lead {
  std::vector<std::int64_t> entries;
  /// The slopes with all those entries moving at the rate 1.
  double tape;
  Judgement judgement;
};

/// All that a check makes of one subject: a survey, and what kinks keep a survey from seeing.
class Examination {
 public:
  Examination(Subject& subject, const CheckOptions& options, random::Generator& generator, Aim aim = Aim::verdicts);

  /// The subject that the surveys are of: the given one, or its neighbour where only that has a wrong entry.
  Subject& subject() const { return failed_nearby ? *nearby_ : *subject_; }
  const Survey* failure() const { return first_failure(surveys); }
  /// The largest error as a fraction of its variable's largest gradient.
  double relative_error() const;
  bool is_small_gap() const { return relative_error() < 1e-3; }
  /// A few of the wrong entries, from the worst.
  std::vector<Lead> leads() const;

  std::vector<Survey> surveys;
  /// Equal entries whose slopes are each possible, but do not add up to the slope when they move together.
  std::optional<Lead> tie;
  /// The entries that could only be judged at a point nearby, off the kinks.
  std::int64_t covered_nearby = 0;
  bool failed_nearby = false;

 private:
  void check_ties(const CheckOptions& options);
  void step_off_the_kinks(const CheckOptions& options, random::Generator& generator);

  Subject* subject_;
  std::unique_ptr<Subject> nearby_;
};

}  // namespace ndtape::detail::checking
