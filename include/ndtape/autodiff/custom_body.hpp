#pragma once

// How a custom op's forward and backward are run.

#include <algorithm>
#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/format.h>

#include "ndtape/autodiff/callable.hpp"
#include "ndtape/core/compiled_once.hpp"
#include "ndtape/dispatch/guards.hpp"
#include "ndtape/dispatch/make_op.hpp"
#include "ndtape/ops/creation.hpp"

namespace ndtape {
namespace detail {
class Custom;
}

/// What a custom op's forward and backward get if their first parameter is an `OpContext&`.
class OpContext {
 public:
  /// The call's attributes, with the op's defaults for those not given.
  const Attrs& attrs() const noexcept { return attrs_; }

  /// In the forward: keeps an intermediate array for the backward. An op that does has no second derivative through it.
  void save(NDArray array) { saved_.push_back(std::move(array)); }
  /// The saved arrays, in the order of saving.
  const NDArray& saved(int index) const {
    if (index < 0 || index >= std::ssize(saved_))
      detail::fail("OpContext::saved", "there is no array {} among the {} saved", index, saved_.size());
    return detail::nth(saved_, index);
  }

  /// In the backward: whether this input's gradient is wanted. If not, it may be returned as an undefined array.
  bool needs_gradient(int input) const {
    return input >= 0 && input < std::ssize(needed_) && detail::nth(needed_, input);
  }

 private:
  friend class detail::Custom;
  explicit OpContext(Attrs attrs) : attrs_(std::move(attrs)) {}

  Attrs attrs_;
  std::vector<NDArray> saved_;
  std::vector<bool> needed_;
};

struct CustomOpOptions {
  /// The outputs' shapes and dtypes from the inputs'. Each call is held to it, and `infer` needs it.
  std::function<std::vector<ArraySpec>(const std::vector<ArraySpec>& inputs, const Attrs& attrs)> shape_rule = {};
  /// The dtypes that the op computes in; by default any. Integer inputs beside floating ones are not held to them.
  std::vector<DType> dtypes = {};
  /// The op's attributes and their defaults. If there are any, a call may give no others.
  Attrs attrs = {};
  /// The outputs' tangents from the inputs', for forward mode. Without it they are worked out from the backward.
  std::function<std::vector<NDArray>(const std::vector<NDArray>& tangents, const std::vector<NDArray>& outputs,
                                     const std::vector<NDArray>& inputs, const Attrs& attrs)>
      forward_rule = {};
};

namespace detail {

using ForwardFunction = std::function<Arrays(OpContext&, const Arrays& inputs)>;
using BackwardFunction =
    std::function<Arrays(OpContext&, const Arrays& upstream, const Arrays& outputs, const Arrays& inputs)>;

/// C-contiguous. Borrowed booleans are copied, since their bytes may be other than 0 and 1.
inline NDArray for_raw_loops(const NDArray& x) {
  return x.dtype() == DType::boolean && storage(x).exposed ? x.copy() : x.contiguous();
}

/// A custom op's Params are its attributes as they were given.
inline constexpr ParamsType custom_params{
    .size = sizeof(Attrs),
    .copy = [](void* to, const void* from) { new (to) Attrs(as<Attrs>(from)); },
    .destroy = [](void* attrs) { static_cast<Attrs*>(attrs)->~Attrs(); },
    .from_attrs = [](void* to, const Attrs& attrs) { new (to) Attrs(attrs); },
    .to_attrs = [](const void* from) { return as<Attrs>(from); },
};

/// Hides a forward from the interceptors, and refuses what would make them miss a dependence.
class ForwardGuard final : public Interceptor {
 public:
  ForwardGuard() {
    for_each_listener([&](const Interceptor& interceptor) { hidden_.push_back(&interceptor); });
    hiding_.emplace();
    attach();
  }

  bool follows(const NDArray& x) const override {
    return std::any_of(hidden_.begin(), hidden_.end(),
                       [&](const Interceptor* interceptor) { return interceptor->follows(x); });
  }
  void ran(const Call& call) override {
    for (int i = 0; i < call.inputs.size(); ++i) before_read(call.inputs[i]);
  }
  void before_read(const NDArray& x) override {
    if (follows(x)) {
      refuse(
          "its forward uses a watched array of shape {} that is not one of its inputs, whose gradient would be lost; "
          "pass it as an input",
          x.shape());
    }
  }
  void before_write(const NDArray& x, bool) override { before_read(x); }

 private:
  std::vector<const Interceptor*> hidden_;
  std::optional<Unobserved> hiding_;
};

/// Notices a backward that takes values out of arrays which an outer tape follows.
class RawReads final : public Interceptor {
 public:
  /// Ends a rule that cannot go on as it is, and has to run as the forward of an op of its own.
  struct Stop {};

  /// It stops at an example of a vmap, and with `stops` at any array.
  explicit RawReads(bool stops = false) : stops_(stops) {
    if (interceptors.any_listening) attach();
  }
  void before_read(const NDArray& x) override {
    if (stops_ || is_example(x)) throw Stop();
    any = true;
    seen = seen || is_followed(x);
  }

  /// Whether it read any array, and one that is followed.
  bool any = false, seen = false;

 private:
  bool stops_;
};

/// In memory of its own, which nothing else can see or change.
inline void make_private(NDArray& x) {
  if (!owns_alone(x)) x = x.copy();
}

class Custom final : public CustomBody {
 public:
  Custom(std::string_view name, ForwardFunction forward, BackwardFunction backward, CustomOpOptions options)
      : forward_(std::move(forward)),
        backward_(std::move(backward)),
        options_(std::move(options)),
        raw_backward_(blank_op(name)) {
    raw_backward_->form = OpDef::Form::annotation;
    raw_backward_->params = &params_type<NoParams>;
    raw_backward_->gradients = [](const OpDef&, Backward&, const void*) {
      refuse("its backward reads raw elements, so {}; write the backward in ops", no_higher_derivative);
    };
  }

  static Op as_op(std::string_view name, ForwardFunction forward, BackwardFunction backward,
                  const CustomOpOptions& options, bool self_contained) {
    if (name.empty()) fail("custom_op", "the name is empty");
    const std::shared_ptr<OpDef> op = blank_op(name);
    op->form = OpDef::Form::custom;
    op->arity = {0, Arity::any};
    op->params = &custom_params;
    if (backward) {
      for (Saves& saves : op->saves) saves = {InputSet::all(), true};
      op->gradients = [](const OpDef& self, Backward& pass, const void* attrs) {
        static_cast<const Custom&>(*self.custom).gradients(self, pass, as<Attrs>(attrs));
      };
    }
    if (options.forward_rule) {
      op->tangents = [](const Call& call, const Arrays& given) {
        return static_cast<const Custom&>(*call.op.custom).tangents(call, given);
      };
    }
    auto body = std::make_unique<Custom>(name, std::move(forward), std::move(backward), options);
    body->captures_nothing = self_contained;
    op->custom = std::move(body);
    return Op(op);
  }

  bool lists(DType dtype) const override {
    return std::find(options_.dtypes.begin(), options_.dtypes.end(), dtype) != options_.dtypes.end();
  }
  bool has_shape_rule() const override { return static_cast<bool>(options_.shape_rule); }
  bool has_forward_rule() const override { return static_cast<bool>(options_.forward_rule); }

  Attrs with_defaults(const Attrs& given) const override {
    if (options_.attrs.empty()) return given;
    Attrs attrs = options_.attrs;
    for (const auto& [name, value] : given) {
      if (attrs.find(name) == nullptr) refuse("there is no attribute \"{}\"; it has {}", name, options_.attrs);
      attrs.set(name, value);
    }
    return attrs;
  }

  std::vector<ArraySpec> infer(Inputs inputs, const Attrs& attrs) const override {
    if (!has_shape_rule()) refuse("it was made without a shape rule");
    check_dtypes(inputs);
    std::vector<ArraySpec> specs;
    for (int i = 0; i < inputs.size(); ++i) specs.emplace_back(inputs[i]);
    return options_.shape_rule(specs, attrs);
  }

  Outputs run(Inputs inputs, const Attrs& attrs) const override {
    check_dtypes(inputs);
    const std::optional expected = has_shape_rule() ? std::optional(infer(inputs, attrs)) : std::nullopt;
    const bool observed = interceptors.any_listening;
    std::optional<ForwardGuard> guard;
    Arrays arguments;
    for (int i = 0; i < inputs.size(); ++i) {
      // A copy tells an input from the same array captured, and keeps it as it is for the backward.
      const bool followed = is_followed(inputs[i]);
      const Unobserved unobserved;
      arguments.push_back(followed ? inputs[i].copy() : for_raw_loops(inputs[i]));
    }
    if (observed) guard.emplace();
    OpContext context(attrs);
    Outputs result{forward_(context, arguments), 0};
    arguments.clear();
    result.outputs = result.arrays.size();
    std::move(context.saved_.begin(), context.saved_.end(), std::back_inserter(result.arrays));
    for (NDArray& array : result.arrays) {
      if (!array.defined()) refuse("its forward returned or saved an undefined array");
      require_data(unnamed, array, "an array that its forward returned or saved");
      // Unless a tape is to save it, an output that was filled through a pointer can stay where it is.
      if (observed || !Internals::storage(array).unique() || lender_of(storage(array)) != nullptr ||
          !array.is_contiguous())
        make_private(array);
    }
    if (expected) check_outputs({result.arrays.data(), result.outputs}, *expected);
    return result;
  }

  void gradients(const OpDef& op, Backward& backward, const Attrs& attrs) const {
    const int outputs = backward.num_outputs() - backward.num_intermediates();
    OpContext context(attrs);
    Arrays g, y, x;
    for (int i = outputs; i < backward.num_outputs(); ++i) {
      if (backward.upstream(i).defined()) {
        refuse("its backward uses an array that its forward saved, so {}; compute that from the inputs instead",
               no_higher_derivative);
      }
      context.saved_.push_back(backward.output(i));
    }
    for (int i = 0; i < outputs; ++i) {
      y.push_back(backward.output(i));
      // The backward may write to its upstream gradient, which other entries may share.
      g.push_back(backward.upstream(i).defined() ? backward.upstream(i).copy() : zeros_like(y.back()));
    }
    for (int i = 0; i < backward.num_inputs(); ++i) {
      x.push_back(for_raw_loops(backward.input(i)));
      context.needed_.push_back(backward.needs(i));
    }

    const auto any_recorded = [](const Arrays& arrays) { return std::ranges::any_of(arrays, is_recorded); };
    const bool as_step = is_compiling() && reads_raw_ && !any_recorded(g) && !any_recorded(y) && !any_recorded(x);
    RawReads raw_reads;
    std::optional<Arrays> direct;
    try {
      if (!as_step) direct = backward_(context, g, y, x);
    } catch (const RawReads::Stop&) {
      raw_reads.seen = false;
    }
    raw_reads.detach();
    Arrays result = direct ? std::move(*direct) : backward_as_step(op, context, g, y, x);
    if (raw_reads.any) reads_raw_ = true;
    check_gradients(result, context, y, x);
    for (int i = 0; i < backward.num_inputs(); ++i) {
      if (!backward.needs(i)) continue;
      NDArray gradient = std::move(nth(result, i));
      require_data(unnamed, gradient, "a gradient that its backward returned");
      // What the backward returns may be a buffer that it uses again.
      if (!raw_reads.seen) make_private(gradient);
      backward.add(i, raw_reads.seen ? without_derivative(gradient, {&g, &y, &x}) : std::move(gradient));
    }
  }

  Arrays tangents(const Call& call, const Arrays& given) const {
    const int inputs = call.inputs.size(), outputs = static_cast<int>(call.outputs.size()) - call.intermediates;
    Arrays all;
    for (int i = 0; i < inputs; ++i)
      all.push_back(nth(given, i).defined() ? nth(given, i) : zeros_like(call.inputs[i]));
    all.insert(all.end(), call.outputs.begin(), call.outputs.begin() + outputs);
    for (int i = 0; i < inputs; ++i) all.push_back(call.inputs[i]);
    const auto rule = [owner = call.op.shared_from_this(), attrs = as<Attrs>(call.params), inputs](OpContext&,
                                                                                                   Arrays x) {
      // The rule may write to its tangents, which others may share.
      for (int i = 0; i < std::ssize(x); ++i) nth(x, i) = i < inputs ? nth(x, i).copy() : for_raw_loops(nth(x, i));
      const Arrays t(x.begin(), x.begin() + inputs), y(x.begin() + inputs, x.end() - inputs);
      Arrays result =
          static_cast<const Custom&>(*owner->custom).options_.forward_rule(t, y, {x.end() - inputs, x.end()}, attrs);
      if (result.size() != y.size())
        fail(owner->name, "its forward rule returned {} tangents for {} outputs", result.size(), y.size());
      for (std::size_t i = 0; i < y.size(); ++i) {
        if (!is_inexact(y[i].dtype())) result[i] = y[i];
        if (!result[i].defined() || result[i].shape() != y[i].shape())
          fail(owner->name, "its forward rule must return a tangent of shape {} for output {}", y[i].shape(), i);
        make_private(result[i]);
      }
      return result;
    };
    try {
      const RawReads raw_reads(true);
      OpContext unused({});
      return rule(unused, all);
    } catch (const RawReads::Stop&) {
      return as_op(call.op.name + " forward rule", rule, {}, {}, true).run(all);
    }
  }

 private:
  /// A backward of raw loops can be neither traced nor batched, so it is called as the forward of an op of its own.
  Arrays backward_as_step(const OpDef& op, const OpContext& context, const Arrays& g, const Arrays& y,
                          const Arrays& x) const {
    const auto forward = [owner = op.shared_from_this(), attrs = context.attrs_, needed = context.needed_,
                          outputs = std::ssize(g)](OpContext&, const Arrays& all) {
      const auto inputs = all.begin() + 2 * outputs, saved = inputs + std::ssize(needed);
      const Arrays upstream(all.begin(), all.begin() + outputs), results(all.begin() + outputs, inputs),
          given(inputs, saved);
      OpContext own(attrs);
      own.saved_.assign(saved, all.end());
      own.needed_ = needed;
      Arrays gradients = static_cast<const Custom&>(*owner->custom).backward_(own, upstream, results, given), wanted;
      check_gradients(gradients, own, results, given);
      for (std::size_t i = 0; i < needed.size(); ++i) {
        if (needed[i]) wanted.push_back(std::move(gradients[i]));
      }
      return wanted;
    };
    Arrays all = g, gradients;
    for (const Arrays* more : {&y, &x, &context.saved_}) all.insert(all.end(), more->begin(), more->end());
    // Whether this op outlives the trace was settled at its forward.
    const Arrays wanted = as_op(op.name + " backward", forward, {}, {}, true).run(all);
    auto next = wanted.begin();
    for (const bool needed : context.needed_) gradients.push_back(needed ? *next++ : NDArray());
    return gradients;
  }

  void check_dtypes(Inputs inputs) const {
    bool any_inexact = false;
    for (int i = 0; i < inputs.size(); ++i) any_inexact |= is_inexact(inputs[i].dtype());
    for (int i = 0; i < inputs.size(); ++i) {
      const DType dtype = inputs[i].dtype();
      if (options_.dtypes.empty() || lists(dtype) || (any_inexact ? !is_inexact(dtype) : i > 0)) continue;
      refuse("input {} is {}, and it takes {}", i, dtype, fmt::format("{}", fmt::join(options_.dtypes, " or ")));
    }
  }

  static void check_outputs(std::span<const NDArray> outputs, const std::vector<ArraySpec>& expected) {
    if (outputs.size() != expected.size())
      refuse("its forward returned {} arrays, and its shape rule promised {}", outputs.size(), expected.size());
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i].dtype() == expected[i].dtype && shapes_agree(outputs[i].shape(), expected[i].shape)) continue;
      refuse("output {} is {} {}, and its shape rule promised {} {}", i, outputs[i].dtype(), outputs[i].shape(),
             expected[i].dtype, expected[i].shape);
    }
  }

  /// A gradient in an output's shape is summed back like a broadcast operand's. Any other wrong shape is a mistake.
  static void check_gradients(const Arrays& gradients, const OpContext& context, const Arrays& y, const Arrays& x) {
    if (gradients.size() != x.size())
      refuse("its backward returned {} gradients for {} inputs", gradients.size(), x.size());
    for (std::size_t i = 0; i < x.size(); ++i) {
      if (!context.needed_[i]) continue;
      if (!gradients[i].defined())
        refuse("its backward returned no gradient for input {}; return zeros if that is meant", i);
      const Shape& shape = gradients[i].shape();
      const bool like_output =
          std::any_of(y.begin(), y.end(), [&](const NDArray& output) { return output.shape() == shape; });
      if (shape != x[i].shape() && !(like_output && broadcasts_to(x[i].shape(), shape))) {
        refuse("its gradient for input {} has shape {}, and that input has {}", i, shape, x[i].shape());
      }
    }
  }

  /// A copy that outer tapes see as made from `sources` by an op whose gradient is an error.
  NDArray without_derivative(const NDArray& gradient, std::initializer_list<const Arrays*> sources) const {
    NDArray copy;
    without_recording([&] { copy = gradient.copy(); });
    Arrays inputs{gradient};
    for (const Arrays* arrays : sources) inputs.insert(inputs.end(), arrays->begin(), arrays->end());
    annotate(*raw_backward_, inputs, {&copy, 1}, &OwnedParams::nothing);
    return copy;
  }

  ForwardFunction forward_;
  BackwardFunction backward_;
  CustomOpOptions options_;
  std::shared_ptr<OpDef> raw_backward_;
  /// Whether the backward has been seen to read elements.
  mutable std::atomic<bool> reads_raw_{false};
};

template <class = CompiledOnce>
Op make_custom_op(std::string_view name, ForwardFunction forward, BackwardFunction backward,
                  const CustomOpOptions& options, bool captures_nothing) {
  return Custom::as_op(name, std::move(forward), std::move(backward), options, captures_nothing);
}
extern template Op make_custom_op<>(std::string_view, ForwardFunction, BackwardFunction, const CustomOpOptions&, bool);

}  // namespace detail
}  // namespace ndtape
