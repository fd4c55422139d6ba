// Move the inputs along a lead, and every array inside the function moves too. A right rule keeps the books balanced:
// its gradients times the moves of its inputs equal its upstream gradients times the moves of its outputs. The
// imbalances of all the calls add up to the whole error. They are taken from the real backward pass, so they also show
// faults that need their context.

#include "check/shares.hpp"

#include <algorithm>

#include "ndtape/dispatch/op_def.hpp"

namespace ndtape::detail::checking {
namespace {

constexpr double least_share = 0.01;

/// The sum of weights · (now − before). A weight of 0 hides a value that is not finite.
double weighted_change(const Reals& weights, const Reals& now, const Reals& before) {
  double sum = 0;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (weights[i] != 0 && now[i] != before[i]) sum += weights[i] * (now[i] - before[i]);
  }
  return sum;
}

double imbalance(const Call& call, const CustomCall& traced) {
  double sum = 0;
  for (int i = 0; i < call.inputs.size(); ++i)
    sum += weighted_change(traced.gradients[i], reals_of(call.inputs[i]), traced.inputs[i]);
  for (std::size_t i = 0; i < traced.outputs.size(); ++i)
    sum -= weighted_change(traced.upstream[i], reals_of(call.outputs[i]), traced.outputs[i]);
  return sum;
}

}  // namespace

Shares::Shares(const Subject& subject, const Trace& trace, std::vector<Lead> leads)
    : subject_(subject), trace_(trace), leads_(std::move(leads)) {
  for (const Lead& lead : leads_) total_ += std::abs(lead.tape - lead.judgement.numerical);
  if (!(total_ > 0 && total_ < infinity)) leads_.clear();
}

/// The change in the subject, and then the imbalance at each place. Nothing where the step is outside the domain, or
/// leads to other calls.
Reals Shares::changes(const Lead& lead, double step, const Frozen& frozen, bool with_calls) const {
  Reals at = subject_.point, found(with_calls ? static_cast<std::size_t>(trace_.op_count) + 1 : 1);
  for (const std::int64_t entry : lead.entries) at[entry] += step;
  std::size_t matched = 0;
  const Reals outputs = replay(subject_, at, frozen, [&](const Call& call, std::int64_t place) {
    const auto traced = trace_.custom_calls.find(place);
    if (!with_calls || traced == trace_.custom_calls.end() || !is_same_call(call, traced->second)) return;
    found[place] = imbalance(call, traced->second);
    ++matched;
  });
  if (outputs.empty() || (with_calls && matched != trace_.custom_calls.size())) return {};
  found[0] = weighted_change(subject_.weights, outputs, subject_.outputs);
  return std::isfinite(found[0]) ? found : Reals();
}

/// The slopes of `changes`, summed over the leads, as fractions of the error.
std::vector<Estimate> Shares::measure(const Frozen& frozen, bool with_calls) const {
  const std::size_t count = with_calls ? static_cast<std::size_t>(trace_.op_count) + 1 : 1;
  const double ratio = Precision(subject_.epsilon).ratio;
  std::vector<Estimate> sums(count, {.value = 0, .error = 0});
  for (const Lead& lead : leads_) {
    std::vector<Slopes> slopes(count, Slopes(2));
    Reals plain(count);
    for (const double factor : {ratio * ratio, ratio, 1.0}) {
      const double step = lead.judgement.step * factor;
      const Reals behind = changes(lead, -step, frozen, with_calls), ahead = changes(lead, step, frozen, with_calls);
      const double width = (behind.empty() ? 0 : step) + (ahead.empty() ? 0 : step);
      for (std::size_t i = 0; i < count; ++i) {
        plain[i] = ((ahead.empty() ? 0 : ahead[i]) - (behind.empty() ? 0 : behind[i])) / width;
        slopes[i].add(step, plain[i], 0);
      }
    }
    const double unit = std::copysign(total_, lead.tape - lead.judgement.numerical);
    for (std::size_t i = 0; i < count; ++i) {
      const Estimate& slope = slopes[i].latest();
      sums[i].value += (slope.known() ? slope.value : plain[i]) / unit;
      sums[i].error += slope.known() ? slope.change / total_ : 0;
    }
  }
  return sums;
}

std::map<std::string, OpShare> Shares::of_custom_ops() const {
  std::map<std::string, OpShare> shares;
  if (!measurable() || trace_.custom_calls.empty()) return shares;
  const std::vector<Estimate> parts = measure({trace_.stops, trace_.reads}, true);
  std::map<std::string, double> errors;
  for (const auto& [place, call] : trace_.custom_calls) {
    const Estimate& part = parts[place];
    OpShare& op = shares[call.name];
    op.share += part.value;
    ++op.calls;
    errors[call.name] += part.error;
    if (std::abs(part.value) <= std::abs(op.worst_share)) continue;
    op.worst_share = part.value;
    op.worst_place = place;
  }
  std::erase_if(shares,
                [&](const auto& op) { return !(std::abs(op.second.share) > std::max(least_share, errors[op.first])); });
  return shares;
}

// A cut is harmless where freezing it leaves the slope as it was.
std::optional<CutShare> Shares::of_cuts(Cut::Kind kind) const {
  std::span<const Cut> cuts = trace_.cuts(kind);
  if (!measurable() || cuts.empty()) return std::nullopt;
  const Estimate free = measure({}, false)[0];
  const auto share_of = [&](std::span<const Cut> some) {
    const Estimate held = measure(kind == Cut::Kind::read ? Frozen{.reads = some} : Frozen{.stops = some}, false)[0];
    const double share = held.value - free.value;
    return std::abs(share) > std::abs(held.error - free.error) ? share : 0;
  };
  const double share = share_of(cuts);
  if (!(std::abs(share) > least_share)) return std::nullopt;
  while (cuts.size() > 1) {
    const std::span first = cuts.first(cuts.size() / 2), second = cuts.subspan(cuts.size() / 2);
    cuts = std::abs(share_of(first)) >= std::abs(share_of(second)) ? first : second;
  }
  return CutShare{share, cuts.data()};
}

}  // namespace ndtape::detail::checking
