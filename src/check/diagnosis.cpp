#include "check/diagnosis.hpp"

#include <algorithm>

#include "check/report.hpp"
#include "check/shares.hpp"

namespace ndtape::detail::checking {
namespace {

struct Suspect {
  std::string name, text;
  /// Of the error, where it was measured.
  std::optional<double> share = {};
};
using Suspects = std::vector<Suspect>;

Suspect accuse(const Fault& fault, const Trace& trace, bool with_backward) {
  return {fault.op, fmt::format("{} (op {} of {}{}){}", fault.op, fault.place, trace.op_count,
                                with_backward ? " with the backward pass" : "", fault.text)};
}

Suspect accuse_read(std::string_view description) {
  return {"untracked copy", fmt::format("an untracked copy: {}, and the tape cannot follow those values", description)};
}

Diagnosis verdict_on(const Suspects& suspects) {
  Diagnosis diagnosis;
  for (const Suspect& suspect : suspects) {
    if (std::ranges::count(diagnosis.culprits, suspect.name) > 0) continue;
    const bool shared = suspect.share && (suspects.size() > 1 || std::abs(*suspect.share - 1) > 0.1);
    const std::string part =
        !shared ? ""
        : std::abs(*suspect.share) < 0.005
            ? "; it explains little of the error"
            : fmt::format("; it {} {:.0f}% of the error", *suspect.share > 0 ? "explains" : "offsets",
                          100 * std::abs(*suspect.share));
    diagnosis.text += report_line(diagnosis.culprits.empty() ? "culprit" : "also", suspect.text + part);
    diagnosis.culprits.push_back(suspect.name);
  }
  return diagnosis;
}

class Inquiry {
 public:
  Inquiry(const Examination& failed, std::span<const Subject> lower_orders, const CheckOptions& options,
          random::Generator& generator)
      : subject_(failed.subject()),
        lower_orders_(lower_orders),
        options_(options),
        generator_(generator),
        trace_(subject_),
        shares_(subject_, trace_, failed.leads()),
        is_small_gap_(failed.is_small_gap()) {}

  Diagnosis run() {
    // A wrong second derivative is most often the fault of an op's whole rule, and not of what that rule calls.
    add_faults_of_rules(false);
    if (!suspects_.empty()) return verdict_on(suspects_);

    add_custom_ops();
    add_cuts();
    std::ranges::stable_sort(suspects_, std::greater(), [](const Suspect& s) { return std::abs(s.share.value_or(0)); });
    double explained = shares_.measurable() || suspects_.empty() ? 0 : 1;
    for (const Suspect& suspect : suspects_) explained += suspect.share.value_or(0);
    if (explained >= (subject_.epsilon > 1e-10 ? 0.2 : 0.5)) return verdict_on(suspects_);

    const Suspects minor = std::exchange(suspects_, {});
    const Audit audit = audit_built_in_ops(subject_, trace_, 1, options_, generator_);
    for (const Fault& fault : audit.faults) suspects_.push_back(accuse(fault, trace_, !lower_orders_.empty()));
    if (suspects_.empty()) add_faults_of_rules(true);
    if (suspects_.empty()) add_last_resort();
    suspects_.insert(suspects_.end(), minor.begin(), minor.end());
    if (suspects_.empty() && slight_) suspects_.push_back(*slight_);
    if (!suspects_.empty()) return verdict_on(suspects_);
    const std::string looked_at = audit.checked == audit.calls
                                      ? "each op is right by itself"
                                      : fmt::format("no custom op explains it, and {} of the other {} ops were checked",
                                                    audit.checked, audit.calls);
    return {
        {},
        report_line("culprit", fmt::format("none: {}. Look for kinks that cancel, as in relu(x) - relu(-x) at 0, for "
                                           "work on other threads, or for an array that was computed before the call",
                                           looked_at))};
  }

 private:
  void add_faults_of_rules(bool built_in) {
    for (auto level = std::ssize(lower_orders_) - 1; level >= 0 && suspects_.empty(); --level) {
      const Subject& lower = lower_orders_[level];
      const int order = static_cast<int>(std::ssize(lower_orders_) - level) + 1;
      const Trace trace(lower);
      const Audit audit = built_in ? audit_built_in_ops(lower, trace, order, options_, generator_)
                                   : audit_custom_ops(lower, trace, order, options_, generator_);
      for (const Fault& fault : audit.faults) {
        if (built_in || fault.matters()) suspects_.push_back(accuse(fault, trace, level > 0));
      }
    }
  }

  void add_custom_ops() {
    const std::map<std::string, OpShare> shares = shares_.of_custom_ops();
    std::map<std::string, std::int64_t> worst_calls;
    for (const auto& [name, op] : shares) worst_calls[name] = op.worst_place;
    std::vector<Fault> faults = audit_custom_ops(subject_, trace_, 1, options_, generator_, worst_calls).faults;
    double proven = 0;
    for (const Fault& fault : faults) proven += shares.contains(fault.op) ? std::abs(shares.at(fault.op).share) : 0;
    for (const auto& [name, op] : shares) {
      if (std::ranges::count(faults, name, &Fault::op) > 0) continue;
      // With few digits the steps are large, and a right op gets a share from the kinks that they cross.
      if (subject_.epsilon > 1e-10 && std::abs(op.share) < 4 * proven) continue;
      faults.push_back(
          {name, op.worst_place,
           std::abs(op.worst_share) < 0.2 * std::abs(op.share)
               ? fmt::format(": its gradient is off by too little to show in one call, and that adds up over {}",
                             op.calls)
           : is_small_gap_
               ? ": its gradient is off by too little to show by itself"
               : ": its gradient passes by itself, but not as its inputs move here; look for a tie or a kink"});
    }
    for (const Fault& fault : faults) {
      Suspect suspect = accuse(fault, trace_, !lower_orders_.empty());
      const auto found = shares.find(fault.op);
      if (found != shares.end()) {
        suspect.share = found->second.share;
      } else if (!fault.matters()) {
        if (!slight_) slight_ = suspect;
        continue;
      }
      suspects_.push_back(std::move(suspect));
    }
  }

  void add_cuts() {
    if (const std::optional<CutShare> stops = shares_.of_cuts(Cut::Kind::stop_gradient)) {
      suspects_.push_back(
          {"stop_gradient",
           fmt::format("stop_gradient (op {} of {}): the function changes with its argument, and the tape "
                       "takes that for a constant",
                       stops->worst->key, trace_.op_count),
           stops->share});
    }
    if (const std::optional<CutShare> reads = shares_.of_cuts(Cut::Kind::read))
      suspects_.emplace_back(accuse_read(reads->worst->description)).share = reads->share;
  }

  void add_last_resort() {
    if (const std::string& op = trace_.first_non_finite; !shares_.measurable() && !op.empty()) {
      suspects_.push_back({op, fmt::format("{}: its gradient is the first that is NaN or infinite", op)});
    } else if (!trace_.other_read.empty()) {
      suspects_.push_back(accuse_read(trace_.other_read));
    }
  }

  const Subject& subject_;
  std::span<const Subject> lower_orders_;
  const CheckOptions& options_;
  random::Generator& generator_;
  Trace trace_;
  Shares shares_;
  bool is_small_gap_;
  Suspects suspects_;
  /// An op that is only a little off, and explains nothing that could be measured.
  std::optional<Suspect> slight_;
};

}  // namespace

Diagnosis diagnose(const Examination& failed, std::span<const Subject> lower_orders, const CheckOptions& options,
                   random::Generator& generator) {
  return Inquiry(failed, lower_orders, options, generator).run();
}

Diagnosis blame(const std::vector<Fault>& faults, const Trace& trace) {
  Suspects suspects;
  for (const Fault& fault : faults) {
    if (fault.matters()) suspects.push_back(accuse(fault, trace, false));
  }
  return verdict_on(suspects);
}

}  // namespace ndtape::detail::checking
