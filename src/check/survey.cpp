#include "check/survey.hpp"

#include <algorithm>
#include <deque>
#include <numeric>
#include <set>

#include "check/noise.hpp"

namespace ndtape::detail::checking {
namespace {

/// About how many elements' worth of work the entries that are checked one by one may cost, at eight calls each.
constexpr double work_budget = 5e8;
constexpr std::int64_t fewest_entries = 32, most_entries = 4096;
/// For a variable that is too large for that: the entries to sample, the blocks to start from, and the directions to
/// spend on closing in on kinks and noise.
constexpr std::int64_t most_samples = 16;
constexpr std::size_t first_blocks = 2;
constexpr int most_directions = 24;
/// The most entries of a Jacobian to judge one by one.
constexpr std::int64_t most_jacobian_entries = 1 << 18;
/// After so many second looks at a variable have left their verdict as it was, further ones are not worth their cost.
constexpr int most_vain_looks = 4;

class Surveyor {
 public:
  /// `point` is a copy of the subject's.
  Surveyor(Subject& subject, const Subject::Variable& variable, Reals& point, const CheckOptions& options,
           random::Generator& generator, Aim aim)
      : subject_(subject),
        variable_(variable),
        options_(options),
        generator_(generator),
        standard_(subject, variable.scale, options),
        point_(point),
        entries_(subject.picked(variable)),
        rows_(subject.jacobian.empty() ? 1 : std::ssize(subject.outputs)),
        looks_at_noisy_(aim == Aim::verdicts ? most_vain_looks : 0) {
    result_.variable = variable;
    result_.picked = size() * rows_;
    result_.judged.resize(entries_.size());
    for (std::int64_t i = 0; !subject.jacobian.empty() && i < rows_; ++i)
      row_scales_.push_back(largest_finite(std::span(subject.jacobian).subspan(i * point.size(), point.size())));
    largest_in_rows_ = largest_finite(row_scales_);
  }

  std::int64_t size() const { return std::ssize(entries_); }

  /// `advance` is called after each entry and each direction.
  Survey one_by_one(FunctionRef<void()> advance) {
    for (std::size_t i = 0; i < entries_.size() && !stopped(); ++i) {
      check_entry(i);
      advance();
    }
    return finish();
  }

  /// `spare` is how many entries that directions cannot judge may be checked one by one after all.
  Survey by_directions(std::int64_t samples, std::int64_t& spare, FunctionRef<void()> advance) {
    for (const std::int64_t i : generator_.integers(0, size(), {samples}).to_vector<std::int64_t>()) {
      if (!stopped()) check_entry(static_cast<std::size_t>(i));
      advance();
    }
    draw_direction(0.1);
    std::deque<Block> blocks;
    for (std::size_t i = 0; i < first_blocks; ++i)
      blocks.push_back({entries_.size() * i / first_blocks, entries_.size() * (i + 1) / first_blocks});
    for (; !blocks.empty() && result_.directions < most_directions && !found_wrong_; blocks.pop_front()) {
      check_block(blocks.front(), blocks);
      if (result_.directions <= static_cast<int>(first_blocks)) advance();
    }
    // With few digits, a direction cannot get below the kinks that it crosses, where a single entry can.
    const std::int64_t open = std::ranges::count(result_.judged, 0);
    if (!found_wrong_ && subject_.epsilon > 1e-10 && open <= spare && 2 * result_.count(Verdict::noisy) < samples) {
      spare -= open;
      for (std::size_t i = 0; i < entries_.size() && !found_wrong_; ++i) {
        if (result_.judged[i] == 0) check_entry(i);
      }
    }
    return finish();
  }

  Survey finish() { return std::move(result_); }

 private:
  /// A range of positions in `entries_`.
  struct Block {
    std::size_t begin, end;
    std::size_t size() const { return end - begin; }
    Block first_half() const { return {begin, begin + size() / 2}; }
    Block second_half() const { return {begin + size() / 2, end}; }
  };

  bool stopped() const { return found_wrong_ && options_.stop_at_first_failure; }

  void note_sensitivity(double tolerance, double scale) {
    if (tolerance < scale) result_.sensitivity = std::max(result_.sensitivity, tolerance / scale);
  }

  Judgement judge_entry(Line& line, const Standard& standard, std::int64_t entry) {
    Judgement judgement = judge_with_noise(line, standard);
    // Where its terms cancel, the checked value may be nothing but round-off, in an output that never moves.
    const double apart = std::abs(line.tape_slope() - judgement.numerical);
    if (judgement.verdict == Verdict::wrong && !options_.step &&
        apart <= standard.precision.match * standard.overall_scale) {
      const double round_off =
          subject_.problem.jacobian ? subject_.epsilon * standard.scale : subject_.tape_round_off(entry);
      if (apart <= judgement.tolerance + 16 * round_off) {
        judgement.tolerance += 16 * round_off;
        judgement.verdict =
            judgement.tolerance <= standard.precision.match * standard.scale ? Verdict::right : Verdict::noisy;
        return judgement;
      }
    }
    const Verdict first = judgement.verdict;
    int& looks = first == Verdict::wrong ? looks_at_wrong_ : looks_at_noisy_;
    if (first == Verdict::right || first == Verdict::kink || looks == 0) return judgement;
    judgement = second_look(subject_, entry, line, standard, judgement, generator_);
    if (judgement.verdict == first) --looks;
    return judgement;
  }

  void check_entry(std::size_t position) {
    if (!checked_.insert(position).second) return;
    const std::int64_t entry = entries_[position];
    const NDArray& input = subject_.problem.inputs[variable_.input];
    const std::int64_t parts = is_complex(input.dtype()) ? 2 : 1, offset = entry - variable_.begin;
    const Ints index = unravel(offset / parts, input.shape());
    Line line(subject_, point_, {&entries_[position], 1});
    Standard standard = standard_;
    std::int64_t judged = 0;
    for (std::int64_t row = 0; row < rows_; ++row) {
      if (!row_scales_.empty()) {
        line.focus(row);
        standard.scale = row_scales_[row];
        standard.overall_scale = largest_in_rows_;
        standard.outputs_finite = std::isfinite(subject_.outputs[row]);
      }
      const Judgement judgement = judge_entry(line, standard, entry);
      result_.entries.push_back(
          {{1, variable_.input,
            subject_.problem.jacobian ? joined(unravel(row, subject_.upstream[0].shape()), index) : index,
            offset % parts == 1, judgement.verdict, line.tape_slope(), judgement.numerical, judgement.tolerance},
           entry,
           row,
           judgement.step});
      judged += judgement.verdict != Verdict::noisy ? 1 : 0;
      if (judgement.verdict == Verdict::right)
        note_sensitivity(judgement.tolerance, std::max(standard.scale, std::abs(judgement.numerical)));
      found_wrong_ |= judgement.verdict == Verdict::wrong;
    }
    result_.judged[position] = std::max(result_.judged[position], judged);
  }

  void draw_direction(double least) {
    const Reals sizes = subject_.typical_sizes(entries_, least);
    direction_ = draw_signed(size(), generator_);
    least_move_ = infinity;
    for (std::size_t i = 0; i < entries_.size(); ++i) {
      const double move = options_.step && sizes[i] > 0 ? 1 : sizes[i];
      direction_[i] *= move;
      if (move > 0) least_move_ = std::min(least_move_, move / 2);
    }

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
    return {subject_, point_, std::span(entries_).subspan(block.begin, block.size()),
            std::span(direction_).subspan(block.begin, block.size())};
  }

  void check_block(Block block, std::deque<Block>& waiting) {
    if (block.size() < 2) return block.size() == 1 ? check_entry(block.begin) : void();
    ++result_.directions;
    Line line = line_of(block);
    const Judgement judgement = judge_with_noise(line, along_);
    result_.met_kinks |= judgement.verdict == Verdict::kink || judgement.verdict == Verdict::wrong;
    // A direction's slope can be large beside its entries, but it is they that have to be resolved.
    const bool fine = judgement.tolerance <=
                          10 * standard_.precision.resolution * std::max(along_.scale, along_.overall_scale * 1e-3) ||
                      options_.step || (judgement.numerical == 0 && line.tape_slope() == 0);
    if (judgement.verdict == Verdict::right && fine) {
      std::ranges::fill(std::span(result_.judged).subspan(block.begin, block.size()), rows_);
      note_sensitivity(judgement.tolerance / least_move_, variable_.scale);
      return;
    }
    // Small entries that move further rise further above the noise, at the risk of leaving their range.
    if ((judgement.verdict == Verdict::right || judgement.verdict == Verdict::noisy) &&
        !std::exchange(widened_, true)) {
      draw_direction(1);
      return waiting.push_back(block);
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

  Subject& subject_;
  const Subject::Variable& variable_;
  const CheckOptions& options_;
  random::Generator& generator_;
  Standard standard_;
  Standard along_ = standard_;
  Reals& point_;
  std::vector<std::int64_t> entries_;
  std::int64_t rows_;
  /// The largest entry in each row of the subject's Jacobian, and in any.
  Reals row_scales_;
  double largest_in_rows_ = 0;
  int looks_at_wrong_ = most_vain_looks, looks_at_noisy_;
  std::set<std::size_t> checked_;
  Reals direction_;
  /// No entry of the direction is smaller.
  double least_move_ = 1;
  bool widened_ = false, found_wrong_ = false;
  Survey result_;
};

}  // namespace

double Entry::error() const { return std::isnan(tape - numerical) ? infinity : std::abs(tape - numerical); }

std::int64_t Survey::count(Verdict verdict) const { return std::ranges::count(entries, verdict, &Entry::verdict); }

std::int64_t Survey::covered() const { return std::accumulate(judged.begin(), judged.end(), std::int64_t{0}); }

const Entry& Survey::worst() const {
  return *std::ranges::max_element(entries, {},
                                   [](const Entry& e) { return e.verdict == Verdict::wrong ? e.error() : -1; });
}

const Survey* first_failure(const std::vector<Survey>& surveys) {
  for (const Survey& found : surveys) {
    if (found.count(Verdict::wrong) > 0) return &found;
  }
  return nullptr;
}

std::vector<Survey> survey(Subject& subject, const CheckOptions& options, random::Generator& generator, Aim aim) {
  Reals point = subject.point;
  std::vector<Surveyor> surveyors;
  std::vector<std::int64_t> sizes;
  for (const Subject::Variable& variable : subject.variables)
    sizes.push_back(surveyors.emplace_back(subject, variable, point, options, generator, aim).size());

  // The budget goes to the smallest variables first. It counts work and not time, so that a check repeats.
  double affordable = work_budget / (8 * subject.work + 1);
  if (!subject.jacobian.empty())
    affordable = std::min(affordable, double{most_jacobian_entries} / static_cast<double>(subject.outputs.size()));
  std::int64_t budget = options.max_entries.value_or(
      static_cast<std::int64_t>(std::clamp(affordable, double{fewest_entries}, double{most_entries})));
  auto spare = static_cast<std::int64_t>(options.max_entries ? 0 : std::min(8 * affordable, 8.0 * most_entries));
  std::sort(sizes.begin(), sizes.end());
  auto large = sizes.begin();
  while (large != sizes.end() && *large * (std::upper_bound(large, sizes.end(), *large) - large) <= budget)
    budget -= *large++;
  const std::int64_t large_count = sizes.end() - large;
  const std::int64_t samples =
      large_count == 0 || aim == Aim::directions ? 0 : std::min(most_samples, budget / large_count);

  const auto planned = static_cast<double>(
      std::accumulate(sizes.begin(), large, large_count * (samples + static_cast<std::int64_t>(first_blocks))));
  double done = 0;
  const auto advance = [&] {
    if (options.progress) options.progress(std::min(++done / planned, 1.0));
  };
  std::vector<Survey> surveys;
  for (Surveyor& surveyor : surveyors) {
    if (large_count > 0 && surveyor.size() >= *large) {
      surveys.push_back(surveyor.by_directions(samples, spare, advance));
    } else {
      surveys.push_back(aim == Aim::directions ? surveyor.finish() : surveyor.one_by_one(advance));
    }
    if (options.stop_at_first_failure && first_failure(surveys) != nullptr) break;
  }
  return surveys;
}

}  // namespace ndtape::detail::checking
