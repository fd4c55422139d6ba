#include "check/trace.hpp"

#include <algorithm>

#include "check/non_finite.hpp"
#include "ndtape/autodiff/arguments.hpp"
#include "ndtape/dispatch/op_def.hpp"
#include "ndtape/dispatch/value_table.hpp"
#include "runtime/copy.hpp"

namespace ndtape::detail::checking {
namespace {

/// Numbers the ops of one call, and its requests for stand-ins, of which each read of elements makes one. Since it
/// answers, checkpointed and compiled functions run op by op.
class Numbering : public Interceptor {
 public:
  explicit Numbering(bool wants_scopes) : Interceptor({.answers = true, .wants_scopes = wants_scopes}) {}

  /// The floating and complex outputs. It stays attached, to hear of a backward pass.
  Arrays run(const Problem& problem, const Arguments& x) {
    attach();
    Arrays y = inexact_only(call(problem.caller(), problem.function, x.all()));
    forward_ = false;
    return y;
  }

  void ran(const Call& call) final {
    if (!forward_ || call.op.form == OpDef::Form::view || call.op.form == OpDef::Form::composite) return;
    for (int i = 0; i < call.inputs.size(); ++i) {
      if (is_followed(call.inputs[i])) return met(call, ++ops_);
    }
  }

  NDArray stand_in(const NDArray& x) const final {
    if (!forward_ || !listening() || !is_followed(x)) return {};
    asked_about_ = &storage(x);
    return frozen_value(x, ++requests_);
  }

 protected:
  virtual void met(const Call& call, std::int64_t place) = 0;
  virtual NDArray frozen_value(const NDArray&, std::int64_t /*request*/) const { return {}; }

  bool forward_ = true;
  std::int64_t ops_ = 0;
  mutable std::int64_t requests_ = 0;
  mutable const Storage* asked_about_ = nullptr;
};

NDArray unseen_copy(const NDArray& x) {
  const Unobserved unobserved;
  return x.copy();
}

class Tracing final : public Numbering {
 public:
  explicit Tracing(Trace& trace) : Numbering(true), trace_(trace) {}

  void before_read(const NDArray& x) override {
    if (!forward_ || !is_followed(x)) return;
    std::string description =
        fmt::format("a {} array of shape {} was read with item, at, to_vector, data or accessor {}", x.dtype(),
                    x.shape(), ops_ == 0 ? "before the first op" : fmt::format("after {} (op {})", last_op_, ops_));
    if (std::exchange(asked_about_, nullptr) == &storage(x)) {
      // A loop over the elements reads one array many times.
      if (!read_values_.contains(x)) read_values_.add(x, unseen_copy(x));
      trace_.reads.push_back({requests_, std::move(description), *read_values_.find(x)});
    } else if (trace_.other_read.empty()) {
      trace_.other_read = std::move(description);
    }
  }

  // A rule does not say which call it is for, but a custom op's first output does.
  void copied(const NDArray& original, const NDArray& copy) override {
    if (const std::int64_t* found = places_.find(original)) {
      const std::int64_t place = *found;
      places_[copy] = place;
    }
  }

  void entered(const OpDef& op, Phase) override { scopes_.push_back(&op); }
  void left() noexcept override { scopes_.pop_back(); }

  void gave_gradient(const Backward& backward, int input, const NDArray& gradient) override {
    if (forward_ || scopes_.empty()) return;
    const OpDef& op = *scopes_.back();
    if (trace_.first_non_finite.empty() && flaws_of(gradient) != 0) trace_.first_non_finite = op.name;
    const std::int64_t* place = op.form == OpDef::Form::custom ? places_.find(backward.output(0)) : nullptr;
    if (place == nullptr) return;
    CustomCall& call = trace_.custom_calls.at(*place);
    call.gradients[input] = reals_of(gradient);
    for (int i = 0; i < std::ssize(call.upstream); ++i) {
      if (backward.upstream(i).defined()) call.upstream[i] = reals_of(backward.upstream(i));
    }
  }

 private:
  void met(const Call& call, std::int64_t place) override {
    trace_.op_count = place;
    last_op_ = call.op.name;
    if (call.op.traits.stops_gradient) {
      trace_.stops.push_back({place, "", unseen_copy(call.outputs[0])});
    } else if (call.op.form != OpDef::Form::custom) {
      ++trace_.built_in_calls[call.op.name];
    } else if (!call.outputs.empty()) {
      CustomCall& traced = trace_.custom_calls[place];
      traced.name = call.op.name;
      for (int i = 0; i < call.inputs.size(); ++i) traced.inputs.push_back(reals_of(call.inputs[i]));
      for (const NDArray& y : call.outputs.first(call.outputs.size() - call.intermediates))
        traced.outputs.push_back(reals_of(y));
      traced.gradients.resize(traced.inputs.size());
      traced.upstream.resize(traced.outputs.size());
      places_[call.outputs[0]] = place;
    }
  }

  Trace& trace_;
  std::string last_op_;
  ValueTable<std::int64_t> places_;
  ValueTable<NDArray, Identity::contents> read_values_;
  std::vector<const OpDef*> scopes_;
};

class Replaying final : public Numbering {
 public:
  Replaying(const Frozen& frozen, CallVisitor visit) : Numbering(false), frozen_(frozen), visit_(visit) {}

 private:
  static const Cut* find(std::span<const Cut> cuts, std::int64_t key, const NDArray& like) {
    const auto cut = std::ranges::lower_bound(cuts, key, {}, &Cut::key);
    return cut != cuts.end() && cut->key == key && ArraySpec(cut->value) == ArraySpec(like) ? &*cut : nullptr;
  }

  void met(const Call& call, std::int64_t place) override {
    if (!call.op.traits.stops_gradient) return visit_(call, place);
    if (const Cut* cut = find(frozen_.stops, place, call.outputs[0]))
      convert_elements(raw(call.outputs[0]), raw(cut->value));
  }

  NDArray frozen_value(const NDArray& x, std::int64_t request) const override {
    const Cut* cut = find(frozen_.reads, request, x);
    return cut != nullptr ? cut->value : NDArray();
  }

  const Frozen& frozen_;
  CallVisitor visit_;
};

}  // namespace

Trace::Trace(const Subject& subject) {
  Tape tape;
  const Arguments x(subject.problem.caller(), subject.problem.inputs, tape);
  Tracing tracing(*this);
  const Arrays y = tracing.run(subject.problem, x);
  tape.gradients(y, x.watched(), subject.upstream);
  std::erase_if(custom_calls,
                [](const auto& call) { return std::ranges::all_of(call.second.gradients, std::ranges::empty); });
}

Reals replay(const Subject& subject, std::span<const double> at, const Frozen& frozen, CallVisitor visit) {
  Reals outputs;
  stays_in_domain([&] {
    Tape tape;
    const Arguments x(subject.problem.caller(), with_reals(subject.problem.inputs, at), tape);
    outputs = end_to_end(Replaying(frozen, visit).run(subject.problem, x));
  });
  if (outputs.size() != subject.outputs.size()) outputs.clear();
  return outputs;
}

bool is_same_call(const Call& call, const CustomCall& traced) {
  const auto fits = [](const NDArray& x, const Reals& reals) {
    return x.size() * (is_complex(x.dtype()) ? 2 : 1) == std::ssize(reals);
  };
  bool same = call.op.name == traced.name && call.inputs.size() == std::ssize(traced.inputs) &&
              std::ssize(call.outputs) - call.intermediates == std::ssize(traced.outputs);
  for (int i = 0; same && i < call.inputs.size(); ++i) same = fits(call.inputs[i], traced.inputs[i]);
  for (std::size_t i = 0; same && i < traced.outputs.size(); ++i) same = fits(call.outputs[i], traced.outputs[i]);
  return same;
}

}  // namespace ndtape::detail::checking
