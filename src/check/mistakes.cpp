#include "check/mistakes.hpp"

#include <algorithm>
#include <cmath>
#include <optional>
#include <set>

#include "check/noise.hpp"
#include "ndtape/ops/views.hpp"

namespace ndtape::detail::checking {
namespace {

using Entries = std::vector<Entry>;

/// The entries whose true gradient is known.
Entries measured(const Survey& failure) {
  Entries entries = failure.entries;
  std::erase_if(entries, [](const Entry& e) {
    return e.verdict == Verdict::kink || e.verdict == Verdict::noisy || !std::isfinite(e.numerical);
  });
  return entries;
}

/// The one number by which the true gradient gives the tape's, if there is one.
std::optional<double> common_factor(const Entries& entries) {
  if (entries.empty()) return std::nullopt;
  const Entry& largest = *std::max_element(entries.begin(), entries.end(), [](const Entry& a, const Entry& b) {
    return std::abs(a.numerical) < std::abs(b.numerical);
  });
  const double factor = largest.tape / largest.numerical, doubt = largest.tolerance / std::abs(largest.numerical);
  const bool fits = std::all_of(entries.begin(), entries.end(), [&](const Entry& e) {
    return std::abs(e.tape - factor * e.numerical) <= 2 * (std::abs(factor) * e.tolerance + doubt * std::abs(e.tape));
  });
  return fits && std::isfinite(factor) ? std::optional(factor) : std::nullopt;
}

/// Whether the tape's gradient is the true one with its last two axes, or all of them, read in the other order.
bool is_transposed(const NDArray& tape, const Entries& entries) {
  if (tape.rank() < 2 || is_complex(tape.dtype())) return false;
  Shape swapped = tape.shape();
  std::swap(swapped[-1], swapped[-2]);
  for (const NDArray& untangled :
       {swapaxes(reshape(tape, swapped), -1, -2), reshape(swapaxes(tape, -1, -2), tape.shape()),
        transpose(reshape(tape, transpose(tape).shape()))}) {
    if (std::all_of(entries.begin(), entries.end(), [&](const Entry& e) {
          return std::abs(untangled.at<double>(e.index) - e.numerical) <= 2 * e.tolerance;
        })) {
      return true;
    }
  }
  return false;
}

/// How many elements of the only output each element of the input was broadcast to; 1 where it was not.
std::int64_t broadcast_count(const Subject& subject, const NDArray& input) {
  const bool broadcast =
      subject.upstream.size() == 1 && input.size() > 0 && broadcasts_to(input.shape(), subject.upstream[0].shape());
  return broadcast ? subject.upstream[0].size() / input.size() : 1;
}

/// The upstream gradient with zeros but for the first, or the last, copy of a broadcast input.
Reals one_copy(const NDArray& upstream, const Shape& input, bool last) {
  Reals kept = reals_of(upstream);
  const Shape& shape = upstream.shape();
  std::int64_t stride = is_complex(upstream.dtype()) ? 2 : 1;
  for (int axis = -1; axis >= -shape.rank(); stride *= shape[axis--]) {
    if (-axis <= input.rank() && input[axis] != 1) continue;
    for (std::int64_t i = 0; i < std::ssize(kept); ++i) {
      if (i / stride % shape[axis] != (last ? shape[axis] - 1 : 0)) kept[i] = 0;
    }
  }
  return kept;
}

/// With enough digits to show how it differs from 1.
std::string factor_text(double factor) {
  const int digits =
      std::clamp(2 - static_cast<int>(std::floor(std::log10(std::abs(std::abs(factor) - 1) + 1e-12))), 3, 9);
  return fmt::format("{:.{}g}", factor, digits);
}

/// Whether the true value of each entry is the one that `repaired` gives.
bool is_mended_by(const Entries& entries, FunctionRef<double(const Entry&)> repaired) {
  return !entries.empty() && std::ranges::all_of(entries, [&](const Entry& e) {
    return std::abs(repaired(e) - e.numerical) <= 2 * e.tolerance;
  });
}

/// In words, the common factor of some entries, where it is not 1.
std::optional<std::string> describe_factor(const Entries& entries) {
  const std::optional<double> factor = common_factor(entries);
  if (!factor || std::abs(*factor - 1) <= 1e-9) return std::nullopt;
  if (*factor == 0) return "is all zeros";
  if (std::abs(*factor + 1) < 1e-4) return "has the wrong sign";
  return fmt::format("is {} times the true one", factor_text(*factor));
}

std::string describe_places(const Survey& failure) {
  const std::int64_t wrong = failure.count(Verdict::wrong);
  return fmt::format("is wrong at {}{}", failure.worst().index,
                     wrong > 1 ? fmt::format(" and {} more", wrong - 1) : "");
}

/// The distinct rows, or positions, of the wrong entries.
std::set<std::int64_t> wrong_lines(const Entries& entries, std::int64_t Entry::*line) {
  std::set<std::int64_t> lines;
  for (const Entry& entry : entries) {
    if (entry.verdict == Verdict::wrong) lines.insert(entry.*line);
  }
  return lines;
}

/// The mistakes of a backward, which maps upstream gradients to a variable's gradient.
class RuleReader {
 public:
  RuleReader(Subject& subject, const Survey& failure, random::Generator& generator)
      : subject_(subject),
        failure_(failure),
        variable_(failure.variable),
        input_(subject.problem.inputs[variable_.input]),
        entries_(measured(failure)),
        generator_(generator) {}

  std::string describe() {
    if (variable_.scale == 0) return "is all zeros";
    Reals doubled = subject_.weights;
    for (double& weight : doubled) weight *= 2;
    if (is_unchanged_by(doubled)) return "ignores the upstream gradient";

    const std::int64_t copies = broadcast_count(subject_, input_);
    const auto takes_only = [&](bool last) {
      return is_unchanged_by(one_copy(subject_.upstream[0], input_.shape(), last));
    };
    if (copies > 1 && (takes_only(false) || takes_only(true)))
      return fmt::format("is not summed over the broadcast: it takes one of the {} copies", copies);
    if (entries_.empty()) return "lies outside the slopes on the two sides of a kink";
    if (misses_a_conjugate()) return "misses a conjugate";

    if (const std::optional<double> factor = common_factor(entries_); factor && holds_for_other_weights(*factor)) {
      if (copies > 1 && std::abs(*factor * static_cast<double>(copies) - 1) < 1e-4)
        return fmt::format("is not summed over the broadcast: it averages the {} copies", copies);
      if (const auto text = describe_factor(entries_); text && *factor != 0) return *text;
    }
    if (entries_.size() > 1 &&
        is_transposed(from_reals(own(subject_.gradient), input_.shape(), input_.dtype()), entries_))
      return "is transposed";
    if (misses_a_transpose()) return "misses a transpose: it is the Jacobian times the upstream gradient";
    return describe_places(failure_) + describe_wrong_output();
  }

 private:
  std::span<const double> own(const Reals& gradient) const {
    return {gradient.begin() + variable_.begin, gradient.begin() + variable_.end};
  }

  bool is_unchanged_by(const Reals& weights) const {
    const Reals other = subject_.gradient_at(subject_.point, weights);
    return std::ranges::equal(own(other), own(subject_.gradient));
  }

  /// A fault in one output can look like a factor in the weighted sum, but not like the same factor twice.
  bool holds_for_other_weights(double factor) {
    if (subject_.outputs.size() == 1) return true;
    Reals weights = draw_signed(std::ssize(subject_.weights), generator_);
    for (std::size_t i = 0; i < weights.size(); ++i) weights[i] = subject_.weights[i] == 0 ? 0 : weights[i];
    const Subject other(subject_.problem, generator_, {.given = weights});
    if (other.backward_error) return false;
    Reals point = other.point;
    Line line(other, point, {&failure_.worst().position, 1});
    const Judgement again = judge_with_noise(line, Standard(other, variable_.scale, {}));
    const double doubt = failure_.worst().tolerance / std::abs(failure_.worst().numerical);
    return std::abs(line.tape_slope() - factor * again.numerical) <=
           2 * (std::abs(factor) * again.tolerance + doubt * std::abs(line.tape_slope()));
  }

  /// Either the derivative that multiplies the upstream gradient lacks one, or the whole result does.
  bool misses_a_conjugate() const {
    const auto conjugated = [](const Reals& gradient) {
      return [&gradient](const Entry& e) { return e.imaginary ? -gradient[e.position] : gradient[e.position]; };
    };
    if (is_complex(input_.dtype()) && is_mended_by(entries_, conjugated(subject_.gradient))) return true;
    Reals weights;
    for (const NDArray& upstream : subject_.upstream) {
      Reals parts = reals_of(upstream);
      for (std::size_t i = 1; is_complex(upstream.dtype()) && i < parts.size(); i += 2) parts[i] = -parts[i];
      weights.insert(weights.end(), parts.begin(), parts.end());
    }
    return weights != subject_.weights &&
           is_mended_by(entries_, conjugated(subject_.gradient_at(subject_.point, weights)));
  }

  /// Where the Jacobian is square, the function's slope along the upstream gradient shows a forgotten transpose.
  bool misses_a_transpose() const {
    const std::vector<std::int64_t> entries = subject_.picked(variable_);
    if (entries.size() != subject_.outputs.size()) return false;
    Reals point = subject_.point;
    Line line(subject_, point, entries, subject_.weights);
    double ahead_by = std::cbrt(subject_.epsilon), behind_by = -ahead_by;
    const Reals ahead = line.move(ahead_by), behind = line.move(behind_by);
    bool same = !ahead.empty() && !behind.empty();
    for (std::size_t i = 0; same && i < entries.size(); ++i) {
      const double slope = (ahead[i] - behind[i]) / (ahead_by - behind_by);
      same = std::abs(slope - subject_.gradient[entries[i]]) <= 1e-2 * failure_.worst().error();
    }
    return same;
  }

  /// Names the output that the error comes through, where it is one of several that the wrong entries reach.
  std::string describe_wrong_output() {
    const std::size_t rows = subject_.outputs.size();
    if (subject_.upstream.size() != 1 || is_complex(subject_.upstream[0].dtype()) || rows < 2 || rows > 256 ||
        rows * subject_.point.size() > 1 << 16)
      return "";
    Subject by_rows = subject_;
    by_rows.take_jacobian();
    Entries entries;
    for (const Survey& found : survey(by_rows, {.max_entries = 256}, generator_, Aim::faults)) {
      if (found.variable.input == variable_.input) entries = measured(found);
    }
    const std::set<std::int64_t> wrong = wrong_lines(entries, &Entry::row);
    const bool reaches_others = std::ranges::any_of(entries, [&](const Entry& e) {
      return e.position == failure_.worst().position && !wrong.contains(e.row) && e.numerical != 0;
    });
    if (wrong.size() != 1 || !reaches_others) return "";
    return fmt::format(", through output {} alone", unravel(*wrong.begin(), subject_.upstream[0].shape()));
  }

  Subject& subject_;
  const Survey& failure_;
  const Subject::Variable& variable_;
  const NDArray& input_;
  Entries entries_;
  random::Generator& generator_;
};

/// Mistakes that show in the entries alone, whatever rule gave them.
std::optional<std::string> describe_plain_mistake(const Examination& examination) {
  if (const std::optional<Lead>& tie = examination.tie) {
    return fmt::format(
        "is wrong at a tie: with {} equal entries moving together it gives {:.5g}, and the slope is {:.5g}",
        tie->entries.size(), tie->tape, tie->judgement.numerical);
  }
  const double tape = examination.failure()->worst().tape;
  if (std::isfinite(tape)) return std::nullopt;
  return fmt::format("is {} where the slope is finite", std::isnan(tape) ? "NaN" : "infinite");
}

}  // namespace

std::string describe_mistake(const Examination& examination, random::Generator& generator) {
  if (const auto text = describe_plain_mistake(examination)) return *text;
  const Survey& failure = *examination.failure();
  if (!examination.subject().forward_slope) return RuleReader(examination.subject(), failure, generator).describe();
  // With one weighting of the outputs, a factor takes two entries to tell.
  const Entries entries = measured(failure);
  const bool tells = failure.count(Verdict::wrong) > 1 || examination.subject().outputs.size() == 1;
  return (tells ? describe_factor(entries) : std::nullopt).value_or(describe_places(failure));
}

std::string describe_jacobian_mistake(const Examination& examination, std::string_view name) {
  if (const auto text = describe_plain_mistake(examination)) return fmt::format("{} {}", name, *text);
  const Subject& subject = examination.subject();
  const Entries entries = measured(*examination.failure());
  const std::int64_t rows = std::ssize(subject.outputs), columns = std::ssize(subject.point);
  if (const auto text = describe_factor(entries)) return fmt::format("{} {}", name, *text);
  if (is_mended_by(entries, [&](const Entry& e) { return subject.jacobian[e.position * rows + e.row]; }))
    return fmt::format("{} is transposed{}", name, rows == columns ? "" : ", or stored by columns");

  const auto those = [&](FunctionRef<bool(const Entry&)> wanted) {
    Entries some;
    std::ranges::copy_if(entries, std::back_inserter(some), wanted);
    return some;
  };
  const Entries wrong = those([](const Entry& e) { return e.verdict == Verdict::wrong; });
  if (wrong.empty()) return fmt::format("{} lies outside the slopes on the two sides of a kink", name);
  if (wrong.size() == 1 || std::ranges::all_of(wrong, [](const Entry& e) { return e.tape == 0; })) {
    if (wrong[0].tape == 0)
      return fmt::format("{} left at zero", wrong.size() == 1 ? "one entry is" : "the wrong entries are");
    return fmt::format("entry {} {}", wrong[0].index, describe_factor(wrong).value_or("should be zero"));
  }
  for (const auto& [label, line, count] :
       {std::tuple("row", &Entry::row, rows), {"column", &Entry::position, columns}}) {
    const std::set<std::int64_t> lines = wrong_lines(entries, line);
    if (lines.size() != 1 || count == 1) continue;
    const Entries of_line = those([&, line = line](const Entry& e) { return e.*line == *lines.begin(); });
    return fmt::format("{} {} {}", label, *lines.begin(),
                       describe_factor(of_line).value_or("has all the wrong entries"));
  }
  if (const auto text = describe_factor(wrong)) return fmt::format("each wrong entry {}", *text);
  if (rows == columns && std::ranges::all_of(wrong, [](const Entry& e) { return e.row == e.position; }))
    return "all the wrong entries are on the diagonal";
  return "";
}

}  // namespace ndtape::detail::checking
