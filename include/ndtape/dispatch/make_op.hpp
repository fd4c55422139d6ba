#pragma once

// Turns a definition struct into the OpDef that dispatch reads. This is where rules are instantiated, once.

#include <memory>
#include <new>
#include <type_traits>

#include "ndtape/dispatch/op_def.hpp"

namespace ndtape::detail {

template <class Params> const Params& as(const void* params) { return *static_cast<const Params*>(params); }

template <class Params>
inline constexpr ParamsType params_type{
    .size = std::is_empty_v<Params> ? 0 : sizeof(Params),
    .copy = [](void* to, const void* from) { new (to) Params(as<Params>(from)); },
    .destroy = [](void* params) { static_cast<Params*>(params)->~Params(); },
    .from_attrs =
        [](void* to, const Attrs& attrs) {
          Params params;
          Fields fields(&attrs);
          params.fields(fields);
          std::move(fields).finish();
          new (to) Params(std::move(params));
        },
    .to_attrs =
        [](const void* from) {
          Params params = as<Params>(from);
          Fields fields(nullptr);
          params.fields(fields);
          return std::move(fields).finish();
        },
};

template <class Need> constexpr Saves saves_of() {
  if constexpr (requires { Need::saves; }) return Need::saves;
  return {};
}

template <class Need> decltype(auto) supply(const Backward& backward, const void* params) {
  if constexpr (requires { Need::saves; }) {
    return Need(backward);
  } else {
    return as<Need>(params);
  }
}

template <class... Needs> constexpr Saves saves_of(NDArray (*)(const NDArray&, Needs...)) {
  return (Saves{} | ... | saves_of<std::remove_cvref_t<Needs>>());
}

template <class... Needs>
NDArray run_rule(NDArray (*rule)(const NDArray&, Needs...), const Backward& backward,
                 [[maybe_unused]] const void* params) {
  return rule(backward.upstream(0), supply<std::remove_cvref_t<Needs>>(backward, params)...);
}

/// The rule for one input, or nullptr.
template <class Def, int Position> constexpr auto rule_of() {
  if constexpr (Position == 0 && requires { &Def::gradient; }) {
    return &Def::gradient;
  } else if constexpr (Position == 1 && requires { &Def::gradient1; }) {
    return &Def::gradient1;
  } else if constexpr (Position == 2 && requires { &Def::gradient2; }) {
    return &Def::gradient2;
  } else {
    return nullptr;
  }
}

template <class Def, int Position> void add_gradient(Backward& backward, const void* params) {
  if (Position >= Def::arity.most || Position >= backward.num_inputs() || !backward.needs(Position)) return;
  if constexpr (constexpr auto rule = rule_of<Def, Position>(); std::is_null_pointer_v<decltype(rule)>) {
    refuse("it has no gradient rule for input {}", Position);
  } else {
    backward.add(Position, run_rule(rule, backward, params));
  }
}

template <class Def, int... Position> void set_rules(OpDef& op, std::integer_sequence<int, Position...>) {
  if constexpr (requires { &Def::gradients; }) {
    for (Saves& saves : op.saves) saves = Def::saves;
    op.gradients = [](const OpDef&, Backward& backward, const void* params) {
      Def::gradients(backward, as<typename Def::Params>(params));
    };
  } else if constexpr ((!std::is_null_pointer_v<decltype(rule_of<Def, Position>())> || ...)) {
    static_assert(Def::arity.most <= OpDef::last_rule, "an op with more inputs needs `gradients`");
    const auto saves = [](auto rule) {
      if constexpr (std::is_null_pointer_v<decltype(rule)>) {
        return Saves{};
      } else {
        return saves_of(rule);
      }
    };
    ((op.saves[Position] = saves(rule_of<Def, Position>())), ...);
    op.gradients = [](const OpDef&, Backward& backward, const void* params) {
      (add_gradient<Def, Position>(backward, params), ...);
    };
  }
}

template <class Def> void set_types(OpDef& op) {
  using Params = typename Def::Params;
  if constexpr (requires { &Def::compute_type; }) {
    op.compute_type = [](DType dtype, const void* p) { return Def::compute_type(dtype, as<Params>(p)); };
  }
  if constexpr (requires { &Def::result_type; }) {
    op.result_type = [](DType dtype, [[maybe_unused]] const void* p, [[maybe_unused]] int output) {
      if constexpr (std::is_invocable_v<decltype(&Def::result_type), DType>) {
        return Def::result_type(dtype);
      } else if constexpr (std::is_invocable_v<decltype(&Def::result_type), DType, const Params&>) {
        return Def::result_type(dtype, as<Params>(p));
      } else {
        return Def::result_type(dtype, as<Params>(p), output);
      }
    };
  }
}

template <class Def> void set_form(OpDef& op) {
  using Params = typename Def::Params;
  if constexpr (requires { &Def::validate; })
    op.validate = [](Inputs in, const void* p) { Def::validate(in, as<Params>(p)); };
  if constexpr (requires { &Def::view; }) {
    op.form = OpDef::Form::view;
    op.view = [](Layout& layout, const void* p) {
      if constexpr (std::is_void_v<decltype(Def::view(layout, as<Params>(p)))>) {
        Def::view(layout, as<Params>(p));
        return true;
      } else {
        return Def::view(layout, as<Params>(p));
      }
    };
  } else if constexpr (requires { &Def::shapes; }) {
    op.shapes = [](Inputs in, const void* p) { return Def::shapes(in, as<Params>(p)); };
  } else if constexpr (!Def::elementwise) {
    op.shape = [](Inputs in, const void* p) { return Def::shape(in, as<Params>(p)); };
  }
  if constexpr (requires { &Def::compose; }) {
    op.form = OpDef::Form::composite;
    const auto compose = [](Inputs in, const void* p) { return Def::compose(in, as<Params>(p)); };
    if constexpr (requires { &Def::shapes; }) {
      op.compose_all = compose;
    } else {
      op.compose = compose;
    }
  }
}

/// An op with a name and nothing else.
std::shared_ptr<OpDef> blank_op(std::string_view name);

template <class Def> std::shared_ptr<OpDef> make_op() {
  std::shared_ptr<OpDef> op = blank_op(Def::name);
  op->arity = Def::arity;
  op->promoted = Def::promoted;
  op->accepts = Def::accepts;
  op->needs_float = Def::needs_float;
  op->compares = Def::compares;
  op->elementwise = Def::elementwise;
  op->updates_input = Def::updates_input;
  op->updated_inputs = Def::updated_inputs;
  op->flat = Def::flat;
  op->any_rank = Def::any_rank;
  op->traits = Def::traits;
  op->linearity = Def::linearity;
  op->batches_leading_axes = Def::batches_leading_axes;
  op->example_rows = Def::example_rows;
  if constexpr (requires { &Def::tangents; }) op->tangents = &Def::tangents;
  if constexpr (requires(const Batch& b, const typename Def::Params& p) { Def::batch(b, p); })
    op->batch = [](const Batch& b, const void* p) { return Def::batch(b, as<typename Def::Params>(p)); };
  op->params = &params_type<typename Def::Params>;
  set_types<Def>(*op);
  set_form<Def>(*op);
  set_rules<Def>(*op, std::make_integer_sequence<int, OpDef::last_rule>());
  return op;
}

/// An op that is in no table, so it can be neither found by name nor saved. It is never destroyed.
template <class Def> const OpDef& private_op() {
  static const auto* owner = new std::shared_ptr([] {
    std::shared_ptr<OpDef> made = make_op<Def>();
    if constexpr (requires { &Def::kernel; }) {
      for (auto& backend : made->kernels) {
        for (std::atomic<Kernel>& kernel : backend) kernel = &Def::kernel;
      }
    } else {
      made->form = OpDef::Form::annotation;
    }
    return made;
  }());
  return **owner;
}

}  // namespace ndtape::detail
