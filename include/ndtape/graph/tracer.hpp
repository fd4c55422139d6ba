#pragma once

// The tracer watches a function run, and tells what varies from call to call from what is constant. The ops on
// constants have run and are forgotten, which is all there is to constant folding. It hands the others to its target: a
// graph for the recorder, and a plan for `compile` and for a graph's runs.

#include <string_view>
#include <vector>

#include "ndtape/dispatch/lineage.hpp"
#include "ndtape/dispatch/op_def.hpp"
#include "ndtape/ops/copies.hpp"

namespace ndtape::detail {

class Tracer : public Interceptor {
 public:
  void entered(const OpDef& op, Phase phase) override { scopes_.push_back({&op, phase}); }
  void left() noexcept override { scopes_.pop_back(); }

  void ran(const Call& call) final {
    if (abandoned()) return mute();
    if (!is_traced(call)) return ran_on_constants(call);
    add(call);
    if (call.in_place || call.op.form == OpDef::Form::view) return;
    for (const NDArray& y : call.outputs) claim(storage(y));
  }

  void copied(const NDArray& original, const NDArray& copy) final {
    if (abandoned() || !varies(original)) return;
    const NDArray* inputs[] = {&original};
    NDArray output = copy;
    add({op_of<ops::Copy>(), {inputs, 1}, {&output, 1}, &OwnedParams::nothing});
  }

  void before_read(const NDArray& x) final {
    if (varies(x)) read(x, scopes_.empty() ? Reader::program : Reader::op);
  }
  void before_branch(const NDArray& predicate) final {
    if (varies(predicate)) read(predicate, Reader::control_flow);
  }

 protected:
  enum class Reader : std::uint8_t { program, op, control_flow };
  struct Scope {
    const OpDef* op;
    Phase phase;
  };

  /// A target that has `whole_ops` takes views, composite ops and ops on shapes as they are, and each write as a copy.
  /// Any other takes only kernels and custom ops, at the present shapes.
  explicit Tracer(bool whole_ops)
      : Interceptor({.wants_scopes = true, .claims = true, .vets_results = whole_ops}), whole_ops_(whole_ops) {}

  /// Whether the array's elements may differ in another call.
  virtual bool varies(const NDArray& x) = 0;
  /// A call that the target has to repeat, and one that it has not.
  virtual void add(const Call& call) = 0;
  virtual void ran_on_constants(const Call&) {}
  /// Elements that vary are about to be read as numbers.
  virtual void read(const NDArray& x, Reader reader) = 0;
  /// An input was computed from what varies by another thread, whose ops the tracer does not see.
  virtual void lost_to_another_thread() = 0;

  bool is_traced(const Call& call) {
    const OpDef& op = call.op;
    if (!whole_ops_ && (op.form == OpDef::Form::view || op.form == OpDef::Form::composite || op.traits.shapes_only))
      return false;
    // A custom op may read anything.
    bool traced = whole_ops_ ? op.traits.advances_state : op.form == OpDef::Form::custom || op.traits.reads_anything;
    for (const NDArray& y : call.in_place ? call.outputs : std::span<NDArray>()) traced |= varies(y);
    for (int i = 0; i < call.inputs.size(); ++i) {
      if (has_strayed(storage(call.inputs[i]))) lost_to_another_thread();
      traced |= varies(call.inputs[i]);
    }
    return traced;
  }

  /// The ops and gradient rules that are running, the outermost first.
  const std::vector<Scope>& scopes() const noexcept { return scopes_; }

 private:
  bool whole_ops_;
  std::vector<Scope> scopes_;
};

}  // namespace ndtape::detail
