#pragma once

// The words of a report.

#include <string>
#include <string_view>
#include <vector>

#include "check/survey.hpp"

namespace ndtape::detail {

/// One indented line under the headline.
std::string report_line(std::string_view label, std::string_view text);

/// Such as "12 of 12 entries of input 0 are wrong".
std::string describe_failure(const Subject& subject, const std::vector<Survey>& surveys);
std::string describe_entry(const EntryCheck& entry);

/// Such as "20 entries are right, 1 is a kink".
std::string describe_verdicts(const std::vector<Survey>& surveys);

/// Lines on what was not checked entry by entry, and why.
std::string describe_coverage(const Subject& subject, const std::vector<Survey>& surveys);

/// Why nothing could be judged.
std::string describe_silence(const Subject& subject, const std::vector<Survey>& surveys);

}  // namespace ndtape::detail
