#pragma once

// To a tape, a checkpointed call is one op. Its inputs are the arguments, and the part that the function uses of each
// array that it captures, as it was before the call. The second run sees those in place of the captured arrays.

#include <algorithm>
#include <cmath>
#include <functional>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include "ndtape/autodiff/callable.hpp"
#include "ndtape/core/compiled_once.hpp"
#include "ndtape/dispatch/guards.hpp"
#include "ndtape/dispatch/make_op.hpp"
#include "ndtape/dispatch/substitution.hpp"
#include "ndtape/ops/ops.hpp"
#include "ndtape/ops/require.hpp"

namespace ndtape {
namespace detail {

using SharedFunction = std::shared_ptr<const std::function<Arrays(const Arrays&)>>;

/// Runs a function, and finds what it uses of arrays that it neither made nor was given.
class CaptureFinder final : public Interceptor {
 public:
  struct Captured {
    NDArray part() const { return restrided(whole, {{extent.end - extent.begin}, {1}, extent.begin}); }

    NDArray whole;
    Extent extent;
    /// A copy of the whole from before the function wrote to it, if it did.
    NDArray before = {};
  };

  /// It passes over the storages for which `is_own` holds.
  explicit CaptureFinder(FunctionRef<bool(const Storage&)> is_own) : is_own_(is_own) {}

  /// The outputs have memory of their own. The function gets copies, so that only what it captures is found.
  Arrays run(const SharedFunction& f, std::span<const NDArray> arguments, bool again) {
    for (const NDArray& x : arguments) {
      arguments_.push_back(x.copy());
      // A plan would otherwise take the second run for a repeat, and keep the first one's values.
      if (again && is_compiling()) interceptors.guards->require_computed(arguments_.back());
    }
    attach();
    Arrays outputs = (*f)(arguments_);
    for (NDArray& y : outputs) {
      if (!owns_alone(y)) y = y.copy();
    }
    detach();
    return outputs;
  }

  void ran(const Call& call) override {
    if (call.op.form == OpDef::Form::view || call.op.form == OpDef::Form::composite) return;
    for (int i = 0; i < call.inputs.size(); ++i) note(call.inputs[i]);
  }
  void before_read(const NDArray& x) override { note(x); }
  void before_write(const NDArray& x, bool) override {
    for (const NDArray& argument : arguments_) {
      if (shares_storage(argument, x)) refuse("a checkpointed function must not write to its arguments");
    }
    if (Captured* captured = note(x); captured != nullptr && !captured->before.defined())
      captured->before = set_aside(captured->whole, *this);
  }

  ValueTable<Captured> found;

 private:
  Captured* note(const NDArray& x) {
    if (raw(x).size == 0 || made_.contains(storage(x)) || is_own_(storage(x))) return nullptr;
    const Extent used = extent_of(raw(x));
    Captured* captured = found.find(x);
    if (captured == nullptr) return &found.at(found.add(x, {whole_storage(x), used}));
    captured->extent = {std::min(captured->extent.begin, used.begin), std::max(captured->extent.end, used.end)};
    return captured;
  }

  NewStorages made_;
  FunctionRef<bool(const Storage&)> is_own_;
  Arrays arguments_;
};

struct Checkpoint : Definition {
  static constexpr std::string_view name = "checkpoint";
  struct Params {
    SharedFunction f;
    /// What the first run made lies between these.
    NewStorages begun, ended = {};
    Arrays captured = {};
    std::vector<bool> written = {};
    void fields(Fields&) {}
  };
  static Shape shape(Inputs, const Params&) { refuse("it cannot be called by name"); }
  static constexpr Saves saves{.inputs = InputSet::all(), .outputs = true};
  static void gradients(Backward& backward, const Params& p) {
    backward.add_gradients_of([&](const Arrays& inputs) {
      Arrays outputs = run_again(inputs, p);
      if (std::ssize(outputs) != backward.num_outputs()) refuse("{}", changed);
      for (int i = 0; i < backward.num_outputs(); ++i) nth(outputs, i) = as_before(nth(outputs, i), backward.output(i));
      return outputs;
    });
  }

  static Arrays run_again(const Arrays& inputs, const Params& p) {
    Arrays stand_ins;
    for (std::size_t i = 0; i < p.captured.size(); ++i)
      stand_ins.push_back(p.written[i] ? inputs[i].copy() : inputs[i]);
    // An argument that is captured too must not be taken for that.
    Arrays arguments(inputs.begin() + std::ssize(stand_ins), inputs.end());
    for (NDArray& x : arguments) {
      if (std::ranges::any_of(p.captured, [&](const NDArray& part) { return shares_storage(part, x); })) x = x.copy();
    }
    Substitution substitution;
    for (std::size_t i = 0; i < stand_ins.size(); ++i) substitution.add(p.captured[i], nth(stand_ins, i));
    const auto from_first_run = [&](const Storage& memory) {
      return p.begun.contains(memory) && !p.ended.contains(memory);
    };
    const auto is_own = [&](const Storage& memory) {
      return from_first_run(memory) &&
             std::ranges::none_of(stand_ins, [&](const NDArray& x) { return &storage(x) == &memory; });
    };
    CaptureFinder finder(is_own);
    Arrays outputs = finder.run(p.f, arguments, true);
    // Other weights may well give the same result, as those of blocks that start at zero do.
    bool same = finder.found.size() == std::ssize(stand_ins);
    for (std::int32_t i = 0; same && i < finder.found.size(); ++i) {
      const NDArray part = finder.found.at(i).part();
      same = raw(part).bytes() == raw(nth(stand_ins, i)).bytes() && part.size() == nth(stand_ins, i).size();
    }
    if (!same) refuse("the function used other arrays when it ran again; has a variable that it captures changed?");
    return outputs;
  }

  static constexpr std::string_view changed =
      "the function gave another result when it ran again; has a layer's mode, or a variable that it captures, "
      "changed?";
  static NDArray as_before(const NDArray& y, const NDArray& before) {
    if (ArraySpec(y) != ArraySpec(before)) refuse("{}", changed);
    if (!is_inexact(y.dtype()) || y.size() == 0) return y;
    const NDArray slack = normmax(where(isfinite(before), before, 0)) * std::sqrt(epsilon(y.dtype()));
    return ops::provided(!(abs(y - before) > slack), changed, y);
  }
};

template <class = CompiledOnce> Arrays run_checkpointed(const SharedFunction& f, const Arrays& arguments) {
  // A tape could not repeat the calls that a later transform makes for the function.
  bool taped = false, transformed = false, hidden = false;
  for_each_listener([&](const Interceptor& one) {
    const bool is_tape = one.traits.differentiates && !one.traits.transforms;
    taped |= is_tape;
    hidden |= is_tape && transformed;
    transformed |= one.traits.transforms;
  });
  const auto with_data = [](const NDArray& x) { return has_data(x); };
  if (!taped || hidden || interceptors.answering || interceptors.records_free_sizes ||
      !std::ranges::all_of(arguments, with_data))
    return (*f)(arguments);

  // It is made on first use, and would then pass for the function's own.
  random::default_generator();
  Checkpoint::Params params{f, {}};
  const auto nothing = [](const Storage&) { return false; };
  CaptureFinder finder(nothing);
  Arrays inputs, outputs;
  without_tapes([&] { outputs = finder.run(f, arguments, false); });
  params.ended = {};
  for (std::int32_t i = 0; i < finder.found.size(); ++i) {
    const CaptureFinder::Captured& x = finder.found.at(i);
    if (x.before.defined() && is_recorded(x.whole))
      fail("checkpoint", "the function writes to an array that a tape follows");
    params.captured.push_back(x.part());
    params.written.push_back(x.before.defined());
    inputs.push_back(x.before.defined() ? restrided(x.before, raw(x.part())) : x.part());
  }
  inputs.insert(inputs.end(), arguments.begin(), arguments.end());
  annotate(private_op<Checkpoint>(), inputs, outputs, &params);
  return outputs;
}
extern template Arrays run_checkpointed<>(const SharedFunction&, const Arrays&);

}  // namespace detail

/// `f` as a function for which a tape keeps only what goes in and comes out, and which it runs again for the gradient,
/// with the same random draws and without repeating its writes. Whatever `f` refers to must live until then.
template <class F> auto checkpoint(F f) {
  const auto on_lists = [f = std::move(f)](const detail::Arrays& x) mutable { return detail::call_with(f, x); };
  return [shared = std::make_shared<const std::function<detail::Arrays(const detail::Arrays&)>>(
              on_lists)]<class... Args>(const Args&... args)
    requires(std::is_base_of_v<NDArray, Args> && ...) &&
            std::is_invocable_v<F&, std::conditional_t<true, NDArray&, Args>...>
  {
    std::vector<NDArray> results = detail::run_checkpointed(shared, {args...});
    if constexpr (std::is_base_of_v<NDArray, std::invoke_result_t<F&, std::conditional_t<true, NDArray&, Args>...>>) {
      return NDArray(std::move(results[0]));
    } else {
      return results;
    }
  };
}

}  // namespace ndtape
