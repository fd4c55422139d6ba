#pragma once

// The words of a report.

#include <optional>
#include <string>
#include <string_view>

#include "check/examination.hpp"

namespace ndtape::detail::checking {

/// One indented line under the headline.
std::string report_line(std::string_view label, std::string_view text);

/// What a user's own Jacobian is called: "the gradient" for one output, and so on.
std::string derivative_name(const Subject& subject);

/// Such as "12 of 12 entries of input 0 are wrong".
std::string describe_failure(const Examination& examination);
std::string describe_worst(const Examination& examination);

/// Such as "20 entries are right, 1 is a kink".
std::string describe_verdicts(const Examination& examination);

/// The headline for a check that found nothing wrong, but judged too little for a pass; nothing where it did enough.
std::optional<std::string> describe_thin_evidence(const Examination& examination);

// These give whole lines, or nothing where they do not apply.

/// Where the wrong entries of a user's own Jacobian lie.
std::string draw_jacobian(const Examination& examination);
/// What was not checked entry by entry or to full precision, and why.
std::string describe_coverage(const Examination& examination);
std::string describe_small_gap(const Examination& examination);
std::string describe_limit(const Subject& subject, double sensitivity, bool all_right);

}  // namespace ndtape::detail::checking
