#include "ndtape/check/finite_guard.hpp"

#include <algorithm>
#include <optional>

#include "check/non_finite.hpp"
#include "ndtape/dispatch/interceptor.hpp"
#include "ndtape/dispatch/op_def.hpp"

namespace ndtape::detail {
namespace {

/// An array that a result was computed from.
struct Source {
  std::string name;
  const NDArray* array;
};

/// A result that is not all finite, and where it came from.
struct Suspect {
  /// Such as "log" or "the gradient of log for input 0".
  std::string maker;
  const NDArray& result;
  std::vector<Source> sources = {};
  /// Whether each element comes from the same element of the broadcast sources.
  bool elementwise = false;
  /// Whether an infinity in a source accounts for one in the result.
  bool inherits_infinities = true;
  /// Flaws that the program asked for, or that mean nothing.
  Flaws excused = 0;
};

/// The elements of a result that are wrong in one way.
struct Fault {
  Flaws flaw;
  bool inherited;
  std::int64_t first = 0;
  std::int64_t count = 0;
};

/// A NaN that was made here comes before an infinity that was, and that before a NaN that was only passed on.
std::optional<Fault> find_fault(const Suspect& suspect) {
  const Shape& shape = suspect.result.shape();
  const auto size = static_cast<std::size_t>(suspect.result.size());
  PoolVector<Flaws> found(size, 0), given(size, 0);
  mark_flaws(suspect.result, shape, found);
  Flaws everywhere = 0;
  for (const Source& source : suspect.sources) {
    if (suspect.elementwise) {
      mark_flaws(*source.array, shape, given);
    } else {
      everywhere |= flaws_of(*source.array);
    }
  }
  Fault faults[] = {{has_nan, false}, {has_infinity, false}, {has_nan, true}};
  for (std::size_t i = 0; i < size; ++i) {
    const int flaws = found[i] & ~suspect.excused, before = given[i] | everywhere;
    if (flaws == 0) continue;
    if (flaws == has_infinity && suspect.inherits_infinities && (before & has_infinity) != 0) continue;
    Fault& fault = faults[flaws == has_infinity ? 1 : (before & has_nan) != 0 ? 2 : 0];
    if (fault.count++ == 0) fault.first = static_cast<std::int64_t>(i);
  }
  for (const Fault& fault : faults) {
    if (fault.count > 0) return fault;
  }
  return std::nullopt;
}

std::string describe(const Suspect& suspect, const Fault& fault) {
  const Ints index = unravel(fault.first, suspect.result.shape());
  std::string text = fmt::format("FiniteGuard: {} {} in {} of {} elements, first at {}", suspect.maker,
                                 fault.inherited         ? "passed on NaN"
                                 : fault.flaw == has_nan ? "made NaN"
                                                         : "made an infinity",
                                 fault.count, suspect.result.size(), index);
  for (const auto& [name, array] : suspect.sources) {
    text += fmt::format("; {} is {} {}", name, array->dtype(), array->shape());
    if (array->is_stale()) continue;
    if (suspect.elementwise) {
      text += fmt::format(" with {} there", broadcast_element(*array, index));
    } else if (const Flaws flaws = flaws_of(*array); flaws != 0) {
      text += (flaws & has_nan) != 0 ? " and holds NaN" : " and holds an infinity";
    }
  }
  if (fault.inherited) text += "; it was fed that NaN from outside the ops that the guard has seen";
  return text;
}

/// What the numbers among an op's attributes, such as the value that `full` is given, ask for.
Flaws flaws_of_attributes(const Call& call) {
  Flaws flaws = 0;
  for (const auto& [name, value] : call.op.params->to_attrs(call.params)) {
    if (value.kind() != Attr::Kind::number) continue;
    const auto number = value.as<Scalar>().to<std::complex<double>>();
    flaws |= flaws_of(from_scalar(number, DType::complex128));
  }
  return flaws;
}

class Guard final : public Interceptor {
 public:
  explicit Guard(const FiniteGuardOptions& options)
      : Interceptor({.wants_scopes = true, .vets_results = true}),
        allowed_(options.allow_infinities ? has_infinity : 0) {}

 private:
  /// The outermost composite op or rule at work. Its parts may make values that it goes on to discard, so it is judged
  /// by what it gives.
  struct Whole {
    const OpDef* op;
    Phase phase;
    int depth;
    /// Whether the tape is adding the rule's gradient to others, which can overflow.
    bool adding = false;
    /// The first of a composite op's parts to go wrong.
    std::string first_fault = {};
  };

  void entered(const OpDef& op, Phase phase) override {
    if (abandoned()) return mute();
    ++depth_;
    if (!whole_ && (phase == Phase::backward || op.form == OpDef::Form::composite)) whole_ = Whole{&op, phase, depth_};
  }

  void left() noexcept override {
    if (whole_ && whole_->depth == depth_) whole_.reset();
    --depth_;
  }

  bool is_suspect(const NDArray& x) const { return (flaws_of(x) & ~allowed_) != 0; }

  /// Empty where the suspect is cleared.
  static std::string charge(const Suspect& suspect) {
    const std::optional<Fault> fault = find_fault(suspect);
    return fault ? describe(suspect, *fault) : std::string();
  }

  std::string judge(const Call& call) const {
    const auto outputs = call.outputs.first(call.outputs.size() - static_cast<std::size_t>(call.intermediates));
    for (const NDArray& output : outputs) {
      if (!is_suspect(output)) continue;
      Suspect suspect{.maker = call.op.name, .result = output, .elementwise = call.op.elementwise};
      if (outputs.size() > 1) suspect.maker += fmt::format(" (output {})", &output - outputs.data());
      if (whole_ && whole_->adding) suspect.maker = fmt::format("adding up the gradients after {}", whole_->op->name);
      for (int i = 0; i < call.inputs.size(); ++i)
        suspect.sources.push_back({fmt::format("input {}", i), &call.inputs[i]});
      suspect.excused = allowed_ | flaws_of_attributes(call);
      // These may pass a NaN on, or a program could not print one, mend one by `x(isnan(x)) = 0`, or fill an `empty`
      // array.
      for (int i = 0; call.op.traits.moves_elements && i < call.inputs.size(); ++i)
        suspect.excused |= static_cast<Flaws>(flaws_of(call.inputs[i]) & has_nan);
      if (std::string fault = charge(suspect); !fault.empty()) return fault;
    }
    return {};
  }

  void ran(const Call& call) override {
    // A write only copies a result that has been judged, or the program's own values.
    if (call.op.form == OpDef::Form::view || call.in_place) return;
    if (whole_ && whole_->phase == Phase::backward && !whole_->adding) return;
    std::string fault;
    if (!whole_ || whole_->adding) {
      fault = judge(call);
    } else if (whole_->depth < depth_) {
      if (whole_->first_fault.empty()) whole_->first_fault = judge(call);
    } else {
      const auto suspect = [&](const NDArray& output) { return is_suspect(output); };
      if (!whole_->first_fault.empty() && std::any_of(call.outputs.begin(), call.outputs.end(), suspect))
        fault = std::move(whole_->first_fault);
      // A cast of its result may follow.
      whole_.reset();
    }
    if (!fault.empty()) refuse("{}", fault);
  }

  void gave_gradient(const Backward& backward, int input, const NDArray& gradient) override {
    if (!whole_ || whole_->phase != Phase::backward || whole_->depth != depth_) return;
    if (is_suspect(gradient)) {
      const OpDef& op = *whole_->op;
      Suspect suspect{.maker = fmt::format("the gradient of {} for input {}", op.name, input),
                      .result = gradient,
                      .elementwise = op.elementwise && backward.upstream(0).shape() == gradient.shape(),
                      .inherits_infinities = false,
                      .excused = allowed_};
      for (int i = 0; i < backward.num_outputs(); ++i) {
        if (backward.upstream(i).defined()) suspect.sources.push_back({"the upstream gradient", &backward.upstream(i)});
      }
      const Saves saves = op.saves_for(input);
      for (int i = 0; i < backward.num_inputs(); ++i) {
        if (saves.inputs.contains(i)) suspect.sources.push_back({fmt::format("input {}", i), &backward.input(i)});
      }
      if (saves.outputs) suspect.sources.push_back({"the output", &backward.output(0)});
      refuse("{}", charge(suspect));
    }
    whole_->adding = true;
  }

  void added_gradient() override {
    if (whole_ && whole_->depth == depth_) whole_->adding = false;
  }

  const Flaws allowed_;
  int depth_ = 0;
  std::optional<Whole> whole_;
};

}  // namespace
}  // namespace ndtape::detail

namespace ndtape {

FiniteGuard::FiniteGuard(const FiniteGuardOptions& options) : observer_(new detail::Guard(options)) {
  observer_->attach();
}

FiniteGuard::~FiniteGuard() { observer_->dispose(); }

}  // namespace ndtape
