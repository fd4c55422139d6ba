#include "ops/random.hpp"

#include <mutex>

#include "ndtape/core/from_values.hpp"
#include "ndtape/core/workspace.hpp"
#include "ndtape/dispatch/substitution.hpp"
#include "ndtape/dispatch/symbol.hpp"

namespace ndtape {
namespace {

// It is only held while two integers are read or written, so all generators can share it.
constinit std::mutex state_mutex;
constinit thread_local random::Generator* thread_default = nullptr;

NDArray first_state(std::uint64_t seed) { return array({seed, std::uint64_t{0}}); }

}  // namespace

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
  const std::lock_guard lock(state_mutex);
  return state_.copy();
}

void Generator::set_state(const NDArray& state) {
  if (state.dtype() != DType::uint64 || state.shape() != Shape{2}) {
    detail::fail("set_state", "a generator's state is two uint64, not {} {}", state.dtype(), state.shape());
  }
  const std::lock_guard lock(state_mutex);
  state_.assign(state);
}

NDArray next_state(Generator& generator) {
  const std::lock_guard lock(state_mutex);
  NDArray current = generator.state_.copy();
  generator.state_(1) += 1;
  return current;
}

Generator& default_generator() {
  // Never destroyed, so that the destructors of static objects can still draw.
  static Generator& shared = *new Generator;
  return thread_default != nullptr ? *thread_default : shared;
}

}  // namespace random
}  // namespace ndtape
