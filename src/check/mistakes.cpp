#include "check/mistakes.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

#include "ndtape/ops/equality.hpp"

namespace ndtape::detail {
namespace {

/// The entries whose true gradient is known.
std::vector<EntryCheck> measured(const Survey& failure) {
  std::vector<EntryCheck> entries = failure.entries;
  std::erase_if(entries, [](const EntryCheck& e) {
    return e.verdict == Verdict::kink || e.verdict == Verdict::noisy || !std::isfinite(e.numerical);
  });
  return entries;
}

/// The one number by which the true gradient gives the tape's, if there is one.
std::optional<double> common_factor(const std::vector<EntryCheck>& entries) {
  if (entries.empty()) return std::nullopt;
  const EntryCheck& largest = *std::max_element(
      entries.begin(), entries.end(),
      [](const EntryCheck& a, const EntryCheck& b) { return std::abs(a.numerical) < std::abs(b.numerical); });
  const double factor = largest.tape / largest.numerical, doubt = largest.tolerance / std::abs(largest.numerical);
  const bool fits = std::all_of(entries.begin(), entries.end(), [&](const EntryCheck& e) {
    return std::abs(e.tape - factor * e.numerical) <= 2 * (std::abs(factor) * e.tolerance + doubt * std::abs(e.tape));
  });
  return fits && std::isfinite(factor) ? std::optional(factor) : std::nullopt;
}

/// Whether the tape's gradient is the true one with its last two axes, or all of them, read in the other order.
bool is_transposed(const NDArray& tape, const std::vector<EntryCheck>& entries) {
  if (tape.rank() < 2 || is_complex(tape.dtype())) return false;
  Shape swapped = tape.shape();
  std::swap(swapped[-1], swapped[-2]);
  for (const NDArray& untangled :
       {swapaxes(reshape(tape, swapped), -1, -2), reshape(swapaxes(tape, -1, -2), tape.shape()),
        transpose(reshape(tape, transpose(tape).shape()))}) {
    if (std::all_of(entries.begin(), entries.end(), [&](const EntryCheck& e) {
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
NDArray one_copy(const NDArray& upstream, const Shape& input, int which) {
  std::vector<Index> position;
  for (int axis = -upstream.rank(); axis < 0; ++axis) {
    position.push_back(-axis > input.rank() || input[axis] == 1 ? Index(which) : Index(all()));
  }
  NDArray kept = zeros_like(upstream);
  kept(position) = upstream(position);
  return kept;
}

/// With enough digits to show how it differs from 1.
std::string factor_text(double factor) {
  const int digits =
      std::clamp(2 - static_cast<int>(std::floor(std::log10(std::abs(std::abs(factor) - 1) + 1e-12))), 3, 9);
  return fmt::format("{:.{}g}", factor, digits);
}

}  // namespace

std::string describe_mistake(const Subject& subject, const Survey& failure) {
  const Subject::Variable& variable = *failure.variable;
  const std::int64_t wrong = failure.count(Verdict::wrong);
  const EntryCheck& worst = failure.worst();
  if (!std::isfinite(worst.tape))
    return fmt::format("is {} where the slope is finite", std::isnan(worst.tape) ? "NaN" : "infinite");
  if (variable.scale == 0) return "is all zeros";

  const NDArray& input = subject.problem.inputs[variable.input];
  const NDArray tape = from_reals(variable.gradient, input.shape(), input.dtype());
  const auto is_unchanged_by = [&](const Arrays& upstream) {
    return array_equal(subject.gradients(upstream)[&variable - subject.variables.data()], tape);
  };
  Arrays doubled;
  for (const NDArray& upstream : subject.upstream) doubled.push_back(upstream * 2);
  if (is_unchanged_by(doubled)) return "ignores the upstream gradient";

  const std::int64_t copies = broadcast_count(subject, input);
  if (copies > 1 && (is_unchanged_by({one_copy(subject.upstream[0], input.shape(), 0)}) ||
                     is_unchanged_by({one_copy(subject.upstream[0], input.shape(), -1)}))) {
    return fmt::format("is not summed over the broadcast: it takes one of the {} copies", copies);
  }
  const std::vector<EntryCheck> entries = measured(failure);
  if (entries.empty()) return "lies outside the slopes on the two sides of a kink";
  if (const std::optional<double> factor = common_factor(entries);
      factor && *factor != 0 && std::abs(*factor - 1) > 1e-9) {
    if (std::abs(*factor + 1) < 1e-4) return "has the wrong sign";
    if (copies > 1 && std::abs(*factor * static_cast<double>(copies) - 1) < 1e-4) {
      return fmt::format("is not summed over the broadcast: it averages the {} copies", copies);
    }
    return fmt::format("is {} times the true one", factor_text(*factor));
  }
  if (entries.size() > 1 && is_transposed(tape, entries)) return "is transposed";
  if (is_complex(input.dtype()) && std::all_of(entries.begin(), entries.end(), [](const EntryCheck& e) {
        return std::abs((e.imaginary ? -e.tape : e.tape) - e.numerical) <= 2 * e.tolerance;
      })) {
    return "is the conjugate of the true one";
  }
  return fmt::format("is wrong at {}{}", worst.index, wrong > 1 ? fmt::format(" and {} more", wrong - 1) : "");
}

}  // namespace ndtape::detail
