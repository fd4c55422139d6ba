#include "check/report.hpp"

#include <algorithm>
#include <cmath>
#include <ostream>

#include <fmt/format.h>

namespace ndtape {
namespace detail {
namespace {

std::string counted(std::int64_t count, std::string_view one, std::string_view many) {
  return fmt::format("{} {}", count, count == 1 ? one : many);
}

std::int64_t total(const std::vector<Survey>& surveys, Verdict verdict) {
  std::int64_t count = 0;
  for (const Survey& found : surveys) count += found.count(verdict);
  return count;
}

}  // namespace

std::string report_line(std::string_view label, std::string_view text) {
  return fmt::format("\n  {:8} {}", label, text);
}

std::string describe_failure(const Subject& subject, const std::vector<Survey>& surveys) {
  std::vector<std::string> parts;
  for (const Survey& found : surveys) {
    const std::string& name = subject.problem.names[found.variable->input];
    const std::int64_t wrong = found.count(Verdict::wrong), checked = std::ssize(found.entries);
    if (wrong > 0) {
      parts.push_back(fmt::format("{} of {}{} of {} {} wrong", wrong, counted(checked, "entry", "entries"),
                                  checked < found.picked ? " checked" : "", name, wrong == 1 ? "is" : "are"));
    }
  }
  constexpr std::size_t shown = 3;
  if (parts.size() > shown + 1) {
    parts[shown] = fmt::format("so are entries of {} more arrays", parts.size() - shown);
    parts.resize(shown + 1);
  }
  return fmt::format("{}", fmt::join(parts, "; "));
}

std::string describe_entry(const EntryCheck& entry) {
  const double apart = std::abs(entry.tape - entry.numerical) / std::abs(entry.numerical);
  const int digits = apart < 1e-3 ? 3 + static_cast<int>(std::min(-std::log10(apart), 12.0)) : 5;
  return fmt::format("{}{}  tape {:#.{}g}  numerical {:#.{}g} ± {:.0e}", entry.index,
                     entry.imaginary ? " imaginary part" : "", entry.tape, digits, entry.numerical, digits,
                     entry.tolerance);
}

std::string describe_verdicts(const std::vector<Survey>& surveys) {
  std::int64_t covered = 0, picked = 0;
  for (const Survey& found : surveys) {
    covered += found.covered;
    picked += found.picked;
  }
  const std::int64_t kinks = total(surveys, Verdict::kink);
  std::string text = counted(covered - kinks, "entry is right", "entries are right");
  if (kinks > 0) text += ", " + counted(kinks, "is a kink", "are kinks");
  if (picked > covered) text += fmt::format(", {} too noisy to tell", counted(picked - covered, "is", "are"));
  return text;
}

std::string describe_coverage(const Subject& subject, const std::vector<Survey>& surveys) {
  std::int64_t picked = 0, alone = 0, covered = 0, directions = 0;
  for (const Survey& found : surveys) {
    picked += found.picked;
    alone += std::ssize(found.entries);
    covered += found.covered;
    directions += found.directions;
  }
  std::string text;
  if (directions > 0) {
    text += report_line("covered", fmt::format("{} of {} entries: {} one by one, the others along {}", covered, picked,
                                               alone, counted(directions, "random direction", "random directions")));
  }
  if (subject.non_finite_outputs > 0) {
    text += report_line("skipped",
                        counted(subject.non_finite_outputs, "output that is", "outputs that are") + " NaN or infinite");
  }
  for (std::size_t i = 0; i < subject.problem.inputs.size(); ++i) {
    const DType dtype = subject.problem.inputs[i].dtype();
    if (!is_inexact(dtype))
      text += report_line("skipped", fmt::format("{}, which is {}", subject.problem.names[i], dtype));
  }
  return text;
}

std::string describe_silence(const Subject& subject, const std::vector<Survey>& surveys) {
  if (std::all_of(surveys.begin(), surveys.end(), [](const Survey& found) { return found.picked == 0; })) {
    return "there is no floating or complex entry to check";
  }
  if (subject.non_finite_outputs > 0 && subject.non_finite_outputs == std::ssize(subject.outputs))
    return "every output is NaN or infinite";
  double least = std::numeric_limits<double>::infinity();
  for (const Survey& found : surveys) {
    for (const EntryCheck& entry : found.entries) least = std::min(least, entry.tolerance);
  }
  if (!std::isfinite(least)) return "the function has no finite slope on either side of any entry";
  return fmt::format(
      "every entry is too noisy to tell: differences are uncertain by {:.0e} or more, which hides the gradient. Remove "
      "a large offset from the output, or move the inputs away from jumps; if the gradient is meant to be zero, give "
      "atol",
      least);
}

}  // namespace detail

std::ostream& operator<<(std::ostream& stream, const GradCheck& report) { return stream << to_string(report); }

}  // namespace ndtape
