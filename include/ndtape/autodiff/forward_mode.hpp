#pragma once

#include <algorithm>
#include <cstring>
#include <exception>

#include "ndtape/autodiff/callable.hpp"
#include "ndtape/autodiff/forward_rules.hpp"
#include "ndtape/core/workspace.hpp"
#include "ndtape/dispatch/companions.hpp"

namespace ndtape::detail {

/// Tangents and batches are laid out for the sizes that they see.
inline void refuse_free_sizes(std::string_view caller) {
  if (interceptors.records_free_sizes)
    fail(caller, "it cannot be recorded while a size is free; give the recorder's inputs fixed sizes");
}

/// While one lives, each op that its thread runs on an array with a tangent computes its outputs' tangents too.
class ForwardMode final : public Interceptor {
 public:
  ForwardMode() : Interceptor({.differentiates = true, .claims = true, .transforms = true}) { attach(); }

  /// A copy of `x` with this tangent. Undefined stands for zero.
  NDArray seeded(const NDArray& x, const NDArray& tangent) {
    const Beneath beneath(*this);
    NDArray copy = x.copy();
    if (tangent.defined() && is_inexact(x.dtype())) set(copy, tangent.copy());
    return copy;
  }

  /// Undefined for zero. It may share memory with other tangents. With `may_broadcast`, it may be smaller than `x`.
  NDArray tangent(const NDArray& x, bool may_broadcast = false) const {
    if (is_inexact(x.dtype()) && has_strayed(storage(x))) {
      fail("jvp",
           "an array of shape {} was computed on another thread, where forward mode could not see; compute it on this "
           "thread, or with stop_gradient() if it is meant as a constant",
           x.shape());
    }
    Companion* companion = tangents_.find(storage(x));
    if (companion == nullptr) return {};
    if (companion->failure) std::rethrow_exception(companion->failure);
    if (const NDArray& before = companion->snapshot;
        before.defined() && std::memcmp(raw(before).base, raw(x).base, storage(before).bytes) != 0)
      fail("jvp",
           "an array was changed through a pointer, which it cannot follow; write with a(...) = b or a custom_op");
    if (companion->full_shape.rank() >= 0) {
      if (raw(x).shape == companion->full_shape && x.is_contiguous())
        return may_broadcast ? companion->array : broadcast_to(companion->array, companion->full_shape);
      spell_out(*companion);
    }
    return region(companion->array, x);
  }

  bool follows(const NDArray& x) const override { return tangents_.find(storage(x)) != nullptr; }

 private:
  static void spell_out(Companion& companion) {
    if (companion.full_shape.rank() < 0) return;
    const OutsideWorkspaces outside;
    companion.array = broadcast_to(companion.array, companion.full_shape).copy();
    companion.full_shape = Shape::unknown();
  }

  static NDArray region(const NDArray& all, const NDArray& x) {
    const Layout layout{raw(x).shape, x.strides(), raw(all).offset + raw(x).offset};
    return layout == raw(all) ? all : restrided(all, layout);
  }

  Companion& companion_of(const NDArray& x) {
    if (Companion* companion = tangents_.find(storage(x))) return *companion;
    if (!has_strayed(storage(x))) claim(storage(x));
    return tangents_.add(storage(x));
  }

  /// For an array that is all of its storage.
  void set(const NDArray& y, NDArray t) {
    if (!t.defined()) return;
    if (is_complex(t.dtype()) && !is_complex(y.dtype())) t = real(t);
    t = ops::in_dtype(t, y.dtype());
    const bool is_whole = raw(t).shape == raw(y).shape;
    if (is_whole) t = t.contiguous();
    companion_of(y) = {std::move(t), is_whole ? Shape::unknown() : raw(y).shape};
  }

  /// Does `work`, and keeps an error for whoever uses the tangents of `outputs`.
  template <class Work> void for_outputs(std::span<const NDArray> outputs, const Work& work) {
    try {
      work();
    } catch (const Error&) {
      for (const NDArray& y : outputs) {
        if (is_inexact(y.dtype())) companion_of(y).failure = std::current_exception();
      }
    }
  }

  void ran(const Call& call) override {
    const OpDef& op = call.op;
    if (op.form == OpDef::Form::view || op.form == OpDef::Form::composite || (op.flat && !call.in_place)) return;
    const auto moves = [&](const NDArray& x) {
      return follows(x) || (is_inexact(x.dtype()) && has_strayed(storage(x)));
    };
    bool any = call.in_place && follows(call.outputs[0]);
    for (int i = 0; i < call.inputs.size(); ++i) any |= moves(call.inputs[i]);
    const auto is_differentiable = [](const NDArray& y) { return is_inexact(y.dtype()) && raw(y).size > 0; };
    if (!any || std::ranges::none_of(call.outputs, is_differentiable)) return;
    // What `checkpoint` tells the tapes has been seen op by op.
    if (op.form == OpDef::Form::annotation && op.saves_for(0).outputs) return;

    refuse_free_sizes("jvp");
    const Beneath beneath(*this);
    for_outputs(call.outputs, [&] {
      Arrays given;
      for (int i = 0; i < call.inputs.size(); ++i) given.push_back(tangent(call.inputs[i], op.elementwise));
      if (call.in_place) return write(call, given);
      const int outputs = static_cast<int>(call.outputs.size()) - call.intermediates;
      const Arrays all = op.tangents != nullptr ? op.tangents(call, given) : Arrays();
      for (int i = 0; i < std::ssize(call.outputs); ++i) {
        const NDArray& y = nth(call.outputs, i);
        if (!is_differentiable(y)) continue;
        for_outputs({&y, 1}, [&] {
          if (i >= outputs) {
            fail(op.name,
                 "its backward uses an array that its forward saved, so {}; compute that from the inputs instead",
                 no_higher_derivative);
          }
          set(y, all.empty() ? tangent_of(call, given, i) : nth(all, i));
        });
      }
    });
  }

  /// A write is a copy, or a linear op that updates its first input.
  void write(const Call& call, Arrays& given) {
    const NDArray& target = call.outputs[0];
    if (call.op.updates_input) given[0] = NDArray();
    // A tangent that has failed stays so.
    tangent(target);
    spell_out(companion_of(target));
    NDArray& all = companion_of(target).array;
    const OutsideWorkspaces outside;
    if (!all.defined()) all = zeros(whole_storage(target).shape(), target.dtype());
    if (!owns_alone(all)) all = all.copy();
    const NDArray part = region(all, target);
    if (!call.op.updates_input) return void(given[0].defined() ? part.assign(given[0]) : part.assign(0));
    given[0] = part;
    dispatch_into(call.op, {&part, 1}, operands_of(linear_inputs(call, given)), call.params);
  }

  void before_write(const NDArray& x, bool through_pointer) override {
    Companion* companion = tangents_.find(storage(x));
    if (companion == nullptr || through_pointer == companion->snapshot.defined()) return;
    if (through_pointer) {
      const OutsideWorkspaces outside;
      companion->snapshot = from_elements(raw(x).base, whole_storage(x).shape(), x.dtype());
      return;
    }
    const Beneath beneath(*this);
    for_outputs({&x, 1}, [&] { tangent(x); });
    companion->snapshot = NDArray();
  }

  void copied(const NDArray& original, const NDArray& copy) override {
    if (follows(original))
      for_outputs({&copy, 1}, [&] {
        NDArray t = set_aside(tangent(original), *this);
        companion_of(copy).array = std::move(t);
      });
  }

  Companions tangents_;
};

struct Pushed {
  Arrays values;
  /// Undefined for zero.
  Arrays tangents;
};

/// `f` of copies of `x`, and the tangents of its results.
template <class = CompiledOnce>
Pushed push_forward(std::string_view caller, ArraysFunction f, const Arrays& x, const Arrays& tangents) {
  // A workspace would keep every tangent until its scope closes.
  const OutsideWorkspaces outside;
  Pushed pushed;
  {
    ForwardMode forward;
    Arrays arguments;
    for (std::size_t i = 0; i < x.size(); ++i) {
      require_data(caller, x[i], fmt::format("argument {}", i));
      arguments.push_back(forward.seeded(x[i], tangents[i]));
    }
    pushed.values = f(arguments);
    const Beneath beneath(forward);
    for (const NDArray& y : pushed.values) pushed.tangents.push_back(y.defined() ? forward.tangent(y) : NDArray());
  }
  for (NDArray& t : pushed.tangents) {
    if (t.defined() && !owns_alone(t)) t = t.copy();
  }
  return pushed;
}
extern template Pushed push_forward<>(std::string_view, ArraysFunction, const Arrays&, const Arrays&);

}  // namespace ndtape::detail
