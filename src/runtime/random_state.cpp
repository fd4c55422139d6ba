#include "runtime/random_state.hpp"

#include <mutex>

#include "ndtape/core/from_values.hpp"
#include "ndtape/core/workspace.hpp"
#include "ndtape/dispatch/make_op.hpp"
#include "ndtape/dispatch/symbol.hpp"
#include "ndtape/ops/batch.hpp"

namespace ndtape {
namespace {

// It is only held while two integers are read or written, so all generators can share it.
std::recursive_mutex& state_mutex() {
  static auto& only = *new std::recursive_mutex;
  return only;
}

constinit thread_local random::Generator* thread_default = nullptr;

NDArray first_state(std::uint64_t seed) { return array({seed, std::uint64_t{0}}); }

/// One op, so that a plan takes a state and moves it on with no other thread between.
struct NextState : detail::Definition {
  static constexpr std::string_view name = "next_state";
  static constexpr bool flat = true;
  static constexpr detail::Traits traits{.advances_state = true, .has_effects = true};
  struct Params {
    Shape shape;
    void fields(detail::Fields&) {}
  };
  static Shape shape(detail::Inputs, const Params& p) { return detail::joined(p.shape, {2}); }
  static void kernel(const KernelCall& call) {
    std::uint64_t *state = call.input(0).data<std::uint64_t>(), *taken = call.output().data<std::uint64_t>();
    const std::lock_guard lock(state_mutex());
    for (std::int64_t i = 0; i < call.output().size; i += 2) {
      taken[i] = state[0];
      taken[i + 1] = state[1]++;
    }
  }
  static detail::Arrays batch(const detail::Batch& batch, const Params& p) {
    if (batch.batched[0]) detail::refuse("vmap cannot draw from a generator whose state differs between examples");
    return {detail::next_states(batch.inputs[0], detail::joined({batch.count}, p.shape))};
  }
};

}  // namespace

NDArray detail::next_states(const NDArray& state, const Shape& shape) {
  const std::lock_guard lock(state_mutex());
  const NDArray meant = substituted(state);
  announce_write(meant, false);
  const Operand operand(meant);
  const NextState::Params params{shape};
  return dispatch(private_op<NextState>(), {&operand, 1}, &params);
}

std::uint64_t detail::draws_so_far(const void* state) {
  const std::lock_guard lock(state_mutex());
  return static_cast<const std::uint64_t*>(state)[1];
}

void detail::take_back_draws(void* state, std::uint64_t before, std::uint64_t count) {
  const std::lock_guard lock(state_mutex());
  if (std::uint64_t& draws = static_cast<std::uint64_t*>(state)[1]; draws == before + count) draws = before;
}

detail::DefaultGeneratorScope::DefaultGeneratorScope(random::Generator& generator) noexcept
    : outer_(std::exchange(thread_default, &generator)) {}

detail::DefaultGeneratorScope::~DefaultGeneratorScope() { thread_default = outer_; }

NDArray detail::ops::draw_state_beside(std::span<const NDArray> arrays) {
  for (const NDArray& x : arrays) {
    const NDArray meant = substituted(x);
    if (const Symbol* symbol = symbol_of(meant)) return symbol->random_state();
  }
  return next_state(random::default_generator());
}

namespace random {

Generator::Generator(std::uint64_t seed) {
  const OutsideWorkspaces outside;
  state_ = first_state(seed);
}

Generator::Generator(const Generator& other) {
  const OutsideWorkspaces outside;
  state_ = other.state();
}

void Generator::seed(std::uint64_t seed) { set_state(first_state(seed)); }

NDArray Generator::state() const {
  const std::lock_guard lock(state_mutex());
  return state_.copy();
}

void Generator::set_state(const NDArray& state) {
  if (state.dtype() != DType::uint64 || state.shape() != Shape{2}) {
    detail::fail("set_state", "a generator's state is two uint64, not {} {}", state.dtype(), state.shape());
  }
  const std::lock_guard lock(state_mutex());
  state_.assign(state);
}

NDArray next_state(Generator& generator) { return detail::next_states(generator.state_, {}); }

Generator& default_generator() {
  // Never destroyed, so that the destructors of static objects can still draw.
  static Generator& shared = *new Generator;
  return thread_default != nullptr ? *thread_default : shared;
}

}  // namespace random
}  // namespace ndtape
