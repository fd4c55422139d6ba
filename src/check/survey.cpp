#include "check/survey.hpp"

#include <algorithm>
#include <deque>
#include <numeric>
#include <set>

#include "check/judge.hpp"

namespace ndtape::detail {
namespace {

/// About how many elements' worth of work the entries that are checked one by one may cost, at eight calls each.
constexpr double work_budget = 5e8;
constexpr std::int64_t fewest_entries = 32, most_entries = 4096;
/// For a variable that is too large for that: the entries to sample, the blocks to start from, and the directions to
/// spend on closing in on kinks and noise.
constexpr std::int64_t most_samples = 16;
constexpr std::size_t first_blocks = 2;
constexpr int most_directions = 24;

std::vector<std::int64_t> picked_entries(const Subject& subject, const Subject::Variable& variable) {
  const NDArray &input = subject.problem.inputs[variable.input], &mask = subject.problem.masks[variable.input];
  std::vector<std::int64_t> entries(variable.values.size());
  std::iota(entries.begin(), entries.end(), 0);
  if (mask.defined()) {
    const std::vector<bool> picked = broadcast_to(mask, input.shape()).to_vector<bool>();
    std::erase_if(entries, [&](std::int64_t entry) { return !picked[is_complex(input.dtype()) ? entry / 2 : entry]; });
  }
  return entries;
}

class Surveyor {
 public:
  Surveyor(const Subject& subject, const Subject::Variable& variable, const CheckOptions& options,
           random::Generator& generator)
      : subject_(subject),
        variable_(variable),
        options_(options),
        generator_(generator),
        standard_(subject, variable, options),
        point_(variable.values),
        entries_(picked_entries(subject, variable)),
        judged_(entries_.size()) {
    result_.variable = &variable;
    result_.picked = std::ssize(entries_);
  }

  std::int64_t size() const { return result_.picked; }

  Survey one_by_one() {
    for (std::size_t i = 0; i < entries_.size() && !stopped(); ++i) check_entry(i);
    return finish();
  }

  Survey by_directions(std::int64_t samples) {
    for (const std::int64_t i : generator_.integers(0, size(), {samples}).to_vector<std::int64_t>()) {
      if (!stopped()) check_entry(static_cast<std::size_t>(i));
    }
    draw_direction();
    std::deque<Block> blocks;
    for (std::size_t i = 0; i < first_blocks; ++i)
      blocks.push_back({entries_.size() * i / first_blocks, entries_.size() * (i + 1) / first_blocks});
    for (; !blocks.empty() && result_.directions < most_directions && !found_wrong_; blocks.pop_front())
      check_block(blocks.front(), blocks);
    return finish();
  }

 private:
  /// A range of positions in `entries_`.
  struct Block {
    std::size_t begin, end;
    std::size_t size() const { return end - begin; }
    Block first_half() const { return {begin, begin + size() / 2}; }
    Block second_half() const { return {begin + size() / 2, end}; }
  };

  bool stopped() const { return found_wrong_ && options_.stop_at_first_failure; }

  void note_sensitivity(double tolerance, double slope) {
    const double scale = std::max(variable_.scale, std::abs(slope));
    if (tolerance < scale) result_.sensitivity = std::max(result_.sensitivity, tolerance / scale);
  }

  void check_entry(std::size_t position) {
    if (!checked_.insert(position).second) return;
    Line line(subject_, variable_, point_, {&entries_[position], 1});
    Judgement judgement = judge(line, standard_);
    // Where its terms cancel, the tape's value may be nothing but round-off, in an output that never moves.
    const double apart = std::abs(line.tape_slope() - judgement.numerical);
    if (judgement.verdict == Verdict::wrong && !options_.step &&
        apart <= standard_.precision.match * standard_.overall_scale &&
        apart <= judgement.tolerance + 16 * subject_.tape_round_off(variable_, entries_[position])) {
      judgement.verdict = Verdict::noisy;
    }
    const NDArray& input = subject_.problem.inputs[variable_.input];
    const std::int64_t parts = is_complex(input.dtype()) ? 2 : 1;
    const Ints index = unravel(entries_[position] / parts, input.shape());
    result_.entries.push_back({1, variable_.input, index, entries_[position] % parts == 1, judgement.verdict,
                               line.tape_slope(), judgement.numerical, judgement.tolerance});
    if (judgement.verdict != Verdict::noisy) judged_[position] = true;
    if (judgement.verdict == Verdict::right) note_sensitivity(judgement.tolerance, judgement.numerical);
    found_wrong_ |= judgement.verdict == Verdict::wrong;
  }

  // Each entry moves in proportion to its size, so that small and large ones both stay in their own range.
  void draw_direction() {
    double total = 0;
    for (const std::int64_t entry : entries_) total += std::isfinite(point_[entry]) ? std::abs(point_[entry]) : 0;
    least_move_ = total > 0 ? 0.1 * total / static_cast<double>(size()) : 1;
    direction_ = reals_of(generator_.uniform({size()}, {.low = -1, .high = 1, .dtype = DType::float64}));
    for (std::size_t i = 0; i < entries_.size(); ++i) {
      const double x = point_[entries_[i]];
      direction_[i] = std::isfinite(x) ? (direction_[i] + std::copysign(0.5, direction_[i])) *
                                             (options_.step ? 1 : std::max(std::abs(x), least_move_))
                                       : 0;
    }
    if (options_.step) least_move_ = 1;
    least_move_ /= 2;

    // The sum along a direction is held to what one entry of it would be, and not to a fraction of itself.
    along_ = standard_;
    along_.scale = variable_.scale * least_move_;
    along_.overall_scale *= least_move_;
    if (!options_.step) {
      along_.atol = standard_.allowance(variable_.scale, 0) * least_move_;
      along_.rtol = 0;
    }
  }

  Line line_of(Block block) {
    return {subject_, variable_, point_, std::span(entries_).subspan(block.begin, block.size()),
            std::span(direction_).subspan(block.begin, block.size())};
  }

  void check_block(Block block, std::deque<Block>& waiting) {
    if (block.size() < 2) return block.size() == 1 ? check_entry(block.begin) : void();
    ++result_.directions;
    Line line = line_of(block);
    const Judgement judgement = judge(line, along_);
    // A direction's slope can be large beside its entries, but it is they that have to be resolved.
    const bool fine = judgement.tolerance <=
                          10 * standard_.precision.resolution * std::max(along_.scale, along_.overall_scale * 1e-3) ||
                      options_.step || (judgement.numerical == 0 && line.tape_slope() == 0);
    if (judgement.verdict == Verdict::right && fine) {
      std::fill(judged_.begin() + static_cast<std::ptrdiff_t>(block.begin),
                judged_.begin() + static_cast<std::ptrdiff_t>(block.end), true);
      note_sensitivity(judgement.tolerance / least_move_, 0);
      return;
    }
    // Only a single entry is ever called wrong, since a direction can cross many kinks and scales at once.
    if (judgement.verdict == Verdict::wrong) check_entry(bisect(block, judgement.step > 0 ? judgement.step : 1e-3));
    if (found_wrong_) return;
    for (const Block half : {block.first_half(), block.second_half()}) waiting.push_back(half);
  }

  /// The entry that is most likely to be wrong.
  std::size_t bisect(Block block, double step) {
    while (block.size() > 1) {
      Line first = line_of(block.first_half());
      const double of_first = suspicion(first, along_, step);
      if (of_first > 10) {
        block = block.first_half();
        continue;
      }
      Line second = line_of(block.second_half());
      block = suspicion(second, along_, step) > of_first ? block.second_half() : block.first_half();
    }
    return block.begin;
  }

  Survey finish() {
    result_.covered = std::count(judged_.begin(), judged_.end(), true);
    return std::move(result_);
  }

  const Subject& subject_;
  const Subject::Variable& variable_;
  const CheckOptions& options_;
  random::Generator& generator_;
  Standard standard_;
  Standard along_ = standard_;
  std::vector<double> point_;
  std::vector<std::int64_t> entries_;
  std::vector<bool> judged_;
  std::set<std::size_t> checked_;
  std::vector<double> direction_;
  /// No entry of the direction is smaller.
  double least_move_ = 1;
  bool found_wrong_ = false;
  Survey result_;
};

}  // namespace

std::int64_t Survey::count(Verdict verdict) const {
  return std::count_if(entries.begin(), entries.end(),
                       [&](const EntryCheck& entry) { return entry.verdict == verdict; });
}

const EntryCheck& Survey::worst() const {
  const auto distance = [](const EntryCheck& entry) {
    const double apart = std::abs(entry.tape - entry.numerical);
    return entry.verdict != Verdict::wrong ? -1 : std::isnan(apart) ? infinity : apart;
  };
  return *std::max_element(entries.begin(), entries.end(),
                           [&](const EntryCheck& a, const EntryCheck& b) { return distance(a) < distance(b); });
}

const Survey* first_failure(const std::vector<Survey>& surveys) {
  for (const Survey& found : surveys) {
    if (found.count(Verdict::wrong) > 0) return &found;
  }
  return nullptr;
}

std::vector<Survey> survey(const Subject& subject, const CheckOptions& options, random::Generator& generator) {
  std::vector<Surveyor> surveyors;
  std::vector<std::int64_t> sizes;
  for (const Subject::Variable& variable : subject.variables)
    sizes.push_back(surveyors.emplace_back(subject, variable, options, generator).size());

  // The budget goes to the smallest variables first. It counts work and not time, so that a check repeats.
  std::int64_t budget = options.max_entries.value_or(static_cast<std::int64_t>(
      std::clamp(work_budget / (8 * subject.work + 1), double{fewest_entries}, double{most_entries})));
  std::sort(sizes.begin(), sizes.end());
  auto large = sizes.begin();
  while (large != sizes.end() && *large * (std::upper_bound(large, sizes.end(), *large) - large) <= budget)
    budget -= *large++;
  const std::int64_t samples = large == sizes.end() ? 0 : std::min(most_samples, budget / (sizes.end() - large));

  std::vector<Survey> surveys;
  for (Surveyor& surveyor : surveyors) {
    surveys.push_back(large == sizes.end() || surveyor.size() < *large ? surveyor.one_by_one()
                                                                       : surveyor.by_directions(samples));
    if (options.stop_at_first_failure && first_failure(surveys) != nullptr) break;
  }
  return surveys;
}

}  // namespace ndtape::detail
