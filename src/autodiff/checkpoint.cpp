// To a tape, a checkpointed call is one op. Its inputs are the arguments, and the whole storage of each array that the
// function captures, as it was before the call. The second run sees copies of those in place of the captured arrays.

#include "ndtape/autodiff/checkpoint.hpp"

#include <cmath>
#include <map>

#include "autodiff/recording.hpp"
#include "ndtape/autodiff/tape.hpp"
#include "ndtape/dispatch/make_op.hpp"
#include "ndtape/dispatch/substitution.hpp"
#include "ndtape/dispatch/tape_hooks.hpp"
#include "ndtape/ops/applying.hpp"
#include "ndtape/ops/ops.hpp"
#include "ndtape/ops/require.hpp"
#include "runtime/arena.hpp"
#include "runtime/storage_ids.hpp"

namespace ndtape::detail {
namespace {

struct Captured {
  NDArray whole;
  /// Defined if the function has written to it.
  NDArray before = {};
};

class CaptureFinder final : public Interceptor {
 public:
  explicit CaptureFinder(const Arrays& arguments) : arguments_(arguments) { attach(); }

  void ran(const Call& call) override {
    for (int i = 0; i < call.inputs.size(); ++i) note(call.inputs[i]);
  }
  void before_read(const NDArray& x) override { note(x); }
  void before_write(const NDArray& x, bool) override {
    for (const NDArray& argument : arguments_) {
      if (shares_storage(argument, x)) refuse("a checkpointed function must not write to its arguments");
    }
    Captured* captured = note(x);
    if (captured == nullptr || captured->before.defined()) return;
    {
      const Unobserved unobserved;
      captured->before = captured->whole.copy_out_of_workspace();
    }
    for_each_interceptor([&](Interceptor& other) {
      if (dynamic_cast<Recording*>(&other) == nullptr) other.copied(captured->whole, captured->before);
    });
  }
  Captured* note(const NDArray& x) {
    if (storage(x).id >= first_id_) return nullptr;
    return &found.try_emplace(storage(x).id, Captured{whole_storage(x)}).first->second;
  }

  std::map<std::uint64_t, Captured> found;

 private:
  const Arrays& arguments_;
  std::uint64_t first_id_ = first_of_fresh_storage_ids();
};

struct Checkpoint : Definition {
  static constexpr std::string_view name = "checkpoint";
  struct Params {
    SharedFunction f;
    Arrays captured;
    std::vector<bool> written;
    void fields(Fields&) {}
  };
  static Shape shape(Inputs, const Params&) { refuse("it cannot be called by name"); }
  static constexpr Saves saves{.inputs = InputSet::all(), .outputs = true};
  static void gradients(Backward& backward, const Params& p) {
    ops::gradients_of_equivalent(backward, [&](const Arrays& inputs) {
      Arrays arguments(inputs.begin() + std::ssize(p.captured), inputs.end()), stand_ins;
      // What a substitution would take for a captured array must be a copy.
      for (NDArray& x : arguments) x = x.copy();
      for (std::size_t i = 0; i < p.captured.size(); ++i)
        stand_ins.push_back(p.written[i] ? inputs[i].copy() : inputs[i]);
      Arrays outputs;
      {
        Substitution substitution;
        for (std::size_t i = 0; i < p.captured.size(); ++i) substitution.add(p.captured[i], stand_ins[i]);
        for (const NDArray& y : (*p.f)(arguments)) outputs.push_back(substitution(y));
      }
      if (std::ssize(outputs) != backward.num_outputs()) refuse("{}", changed);
      for (int i = 0; i < backward.num_outputs(); ++i) outputs[i] = as_before(outputs[i], backward.output(i));
      return outputs;
    });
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

}  // namespace

Arrays run_checkpointed(const SharedFunction& f, const Arrays& arguments) {
  std::vector<Recording*> tapes;
  for_each_listener([&](Interceptor& interceptor) {
    if (auto* tape = dynamic_cast<Recording*>(&interceptor)) tapes.push_back(tape);
  });
  const auto lacks_data = [](const NDArray& x) { return !x.defined() || !has_data(storage(x)); };
  if (tapes.empty() || substitution != nullptr || std::ranges::any_of(arguments, lacks_data)) return (*f)(arguments);

  static const std::shared_ptr<OpDef> op = make_op<Checkpoint>();
  Checkpoint::Params params{f, {}, {}};
  Arrays inputs, outputs;
  without_recording([&] {
    // The function gets copies, so that only what it captures is found.
    Arrays copies;
    CaptureFinder finder(copies);
    finder.mute();
    for (const NDArray& x : arguments) copies.push_back(x.copy());
    finder.unmute();
    outputs = (*f)(copies);
    for (NDArray& y : outputs) {
      if (!owns_alone(y)) y = y.copy();
    }
    for (const auto& [id, x] : finder.found) {
      params.captured.push_back(x.whole);
      params.written.push_back(x.before.defined());
      inputs.push_back(x.before.defined() ? x.before : x.whole);
    }
  });
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (params.written[i] && is_recorded(params.captured[i]))
      fail("checkpoint", "the function writes to an array that a tape follows");
  }
  inputs.insert(inputs.end(), arguments.begin(), arguments.end());
  std::vector<const NDArray*> pointers;
  for (const NDArray& x : inputs) pointers.push_back(&x);
  for (Recording* tape : tapes)
    tape->ran({*op, {pointers.data(), static_cast<int>(pointers.size())}, outputs, &params});
  return outputs;
}

}  // namespace ndtape::detail
