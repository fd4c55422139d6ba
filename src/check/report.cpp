#include "check/report.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <ostream>

#include <fmt/format.h>

namespace ndtape {
namespace detail::checking {
namespace {

std::string counted(std::int64_t count, std::string_view one, std::string_view many) {
  return fmt::format("{} {}", count, count == 1 ? one : many);
}

/// The entries of all the variables.
struct Tally {
  explicit Tally(const Examination& examination) {
    for (const Survey& found : examination.surveys) {
      picked += found.picked;
      covered += found.covered();
      alone += std::ssize(found.entries);
      kinks += found.count(Verdict::kink);
      directions += found.directions;
      noisy += std::min(found.count(Verdict::noisy), found.picked - found.covered());
    }
    unexamined = picked - covered - noisy;
  }

  std::int64_t picked = 0, covered = 0, alone = 0, kinks = 0, directions = 0, noisy = 0, unexamined = 0;
};

/// The least uncertainty of an entry; infinite where none has a slope.
double least_tolerance(const Survey& found) {
  double least = infinity;
  for (const Entry& entry : found.entries) least = std::min(least, entry.tolerance);
  return least;
}

}  // namespace

std::string report_line(std::string_view label, std::string_view text) {
  return fmt::format("\n  {:8} {}", label, text);
}

std::string derivative_name(const Subject& subject) {
  return subject.point.size() == 1 ? "the derivative" : subject.outputs.size() == 1 ? "the gradient" : "the Jacobian";
}

std::string describe_failure(const Examination& examination) {
  const Subject& subject = examination.subject();
  std::vector<std::string> parts;
  for (const Survey& found : examination.surveys) {
    const std::string name =
        subject.problem.jacobian ? derivative_name(subject) : subject.problem.names[found.variable.input];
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

std::string describe_worst(const Examination& examination) {
  const Entry& entry = examination.failure()->worst();
  const std::optional<Lead>& tie = examination.tie;
  const double tape = tie ? tie->tape : entry.tape, numerical = tie ? tie->judgement.numerical : entry.numerical;
  const double apart = std::abs(tape - numerical) / std::abs(numerical);
  const int digits = apart < 1e-3 ? 3 + static_cast<int>(std::min(-std::log10(apart), 12.0)) : 5;
  const std::string place = tie ? fmt::format("{} tied entries together", tie->entries.size())
                                : fmt::format("{}{}", entry.index, entry.imaginary ? " imaginary part" : "");
  return fmt::format("{}  {} {:#.{}g}  numerical {:#.{}g} ± {:.0e}", place,
                     examination.subject().problem.jacobian ? "given" : "tape", tape, digits, numerical, digits,
                     tie ? tie->judgement.tolerance : entry.tolerance);
}

std::string draw_jacobian(const Examination& examination) {
  constexpr std::int64_t most_lines = 16, most_marks = 64;
  // Of the entries that share a mark, the one that comes last here shows.
  constexpr std::string_view marks = " .+~?X";
  constexpr std::array meanings{"not checked alone", "zero", "right", "kink", "noisy", "wrong"};
  const Subject& subject = examination.subject();
  const std::int64_t rows = std::ssize(subject.outputs), columns = std::ssize(subject.point);
  if (rows * columns < 2) return "";
  const std::int64_t tall = (rows + most_lines - 1) / most_lines, wide = (columns + most_marks - 1) / most_marks;
  const std::int64_t line_count = (rows + tall - 1) / tall, mark_count = (columns + wide - 1) / wide;
  std::vector<std::size_t> cells(static_cast<std::size_t>(line_count * mark_count));
  for (const Entry& entry : examination.failure()->entries) {
    const char mark = entry.verdict == Verdict::wrong   ? 'X'
                      : entry.verdict == Verdict::noisy ? '?'
                      : entry.verdict == Verdict::kink  ? '~'
                      : entry.tape != 0                 ? '+'
                                                        : '.';
    std::size_t& cell = cells[entry.row / tall * mark_count + entry.position / wide];
    cell = std::max(cell, marks.find(mark));
  }
  std::vector<std::string> legend;
  for (std::size_t kind = marks.size(); kind-- > 0;) {
    if (std::ranges::count(cells, kind) > 0)
      legend.push_back(fmt::format("{} {}", kind == 0 ? "blank" : marks.substr(kind, 1), meanings[kind]));
  }
  std::string text =
      report_line("map", fmt::format("{} × {}{}: {}", rows, columns,
                                     tall * wide > 1 ? fmt::format(" in blocks of {} × {}", tall, wide) : "",
                                     fmt::join(legend, ", ")));
  for (std::int64_t line = 0; line < line_count; ++line) {
    std::string drawn;
    for (std::int64_t i = 0; i < mark_count; ++i)
      (drawn += i > 0 && mark_count <= most_marks / 2 ? " " : "") += marks[cells[line * mark_count + i]];
    text += report_line("", fmt::format("{:>{}} [{}]", line * tall, fmt::formatted_size("{}", rows - 1), drawn));
  }
  return text;
}

std::string describe_verdicts(const Examination& examination) {
  const Tally tally(examination);
  std::string text = counted(tally.covered - tally.kinks, "entry is right", "entries are right");
  if (tally.kinks > 0) text += ", " + counted(tally.kinks, "is a kink", "are kinks");
  if (tally.noisy > 0) text += fmt::format(", {} too noisy to tell", counted(tally.noisy, "is", "are"));
  if (tally.unexamined > 0) text += fmt::format(", {} not examined", counted(tally.unexamined, "was", "were"));
  return text;
}

std::string describe_coverage(const Examination& examination) {
  const Subject& subject = examination.subject();
  const Tally tally(examination);
  std::string text;
  if (examination.failed_nearby) {
    text += report_line("note", "too many entries lie on kinks, so this was found at a point nearby");
  } else if (tally.directions > 0) {
    text += report_line(
        "covered",
        fmt::format("{} of {} entries: {} tried one by one, the others along {}{}", tally.covered, tally.picked,
                    tally.alone, counted(tally.directions, "random direction", "random directions"),
                    examination.covered_nearby == 0
                        ? ""
                        : fmt::format("; {} at a point nearby, off the kinks", examination.covered_nearby)));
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
  if (subject.rounded_to) {
    text += report_line(
        "note", fmt::format("values were rounded to {} on the way{}, which hides small errors", *subject.rounded_to,
                            subject.rounded_by.empty() ? "" : ", first by " + subject.rounded_by));
  }
  if (const double noise = largest_finite(subject.found_noise); noise > 0) {
    text +=
        report_line("note", fmt::format("the outputs jump by up to {:.0e}, as from round-off or a solver's tolerance; "
                                        "that was taken for their noise",
                                        noise));
  }
  return text;
}

std::string describe_small_gap(const Examination& examination) {
  const double gap = examination.relative_error();
  if (!examination.is_small_gap() || examination.subject().problem.noise > 0) return "";
  return report_line("note",
                     fmt::format("a gap of only {:.0e} looks like a solver's tolerance or a rounded constant; if "
                                 "the function is solved to a tolerance, give that as noise",
                                 gap));
}

std::optional<std::string> describe_thin_evidence(const Examination& examination) {
  const Subject& subject = examination.subject();
  const Tally tally(examination);
  if (tally.picked == 0) return "there is no floating or complex entry to check";
  if (subject.non_finite_outputs > 0 && subject.non_finite_outputs == std::ssize(subject.outputs))
    return "every output is NaN or infinite";

  double largest = 0, least = infinity;
  for (const Subject::Variable& variable : subject.variables) largest = std::max(largest, variable.scale);
  std::string unjudged_input;
  for (const Survey& found : examination.surveys) {
    least = std::min(least, least_tolerance(found));
    // A gradient that is lost in noise far below the other inputs' is known to be small.
    if (found.picked > 0 && found.covered() == 0 && subject.non_finite_outputs == 0 &&
        least_tolerance(found) > Precision(subject.epsilon).resolution * largest)
      unjudged_input = subject.problem.names[found.variable.input];
  }
  // Entries that reach only outputs which are not finite have nothing to be judged by, so they weigh less.
  const std::int64_t out_of = subject.non_finite_outputs > 0 ? 4 : 2;
  const bool enough = tally.covered * out_of >= tally.picked && tally.unexamined * 10 <= tally.picked;
  if (enough && unjudged_input.empty()) return std::nullopt;

  std::string text = enough ? "no entry of " + unjudged_input + " could be judged" : describe_verdicts(examination);
  if (tally.noisy == 0) return text + report_line("advice", "raise max_entries, or check a smaller case");
  if (least == infinity) return "the function has no finite slope on either side of any entry";
  return text + report_line("advice",
                            "noise hides the gradient. Remove a large offset from the output, compute in "
                            "float64, check a smaller case or move the inputs away from jumps; if the "
                            "gradient is meant to be zero, give atol");
}

std::string describe_limit(const Subject& subject, double sensitivity, bool all_right) {
  if (sensitivity == 0) return "";
  return report_line(
      "limit", fmt::format("an error of {:.0e} of the largest {} would have shown{}", sensitivity,
                           subject.problem.jacobian && subject.outputs.size() > 1 ? "entry of its row" : "gradient",
                           all_right ? "" : " in the entries that are right"));
}

}  // namespace detail::checking

std::ostream& operator<<(std::ostream& stream, const GradCheck& report) { return stream << to_string(report); }

}  // namespace ndtape
