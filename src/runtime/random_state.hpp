#pragma once

#include "ndtape/ops/random.hpp"

namespace ndtape::detail {

/// The count in the memory of a generator's state.
std::uint64_t draws_so_far(const void* state);
/// Undoes `count` draws that began at `before`, unless another thread has drawn meanwhile.
void take_back_draws(void* state, std::uint64_t before, std::uint64_t count);

/// Makes another generator the calling thread's default one until the scope ends.
class DefaultGeneratorScope {
 public:
  explicit DefaultGeneratorScope(random::Generator& generator) noexcept;
  ~DefaultGeneratorScope();
  DefaultGeneratorScope(const DefaultGeneratorScope&) = delete;
  DefaultGeneratorScope& operator=(const DefaultGeneratorScope&) = delete;

 private:
  random::Generator* outer_;
};

}  // namespace ndtape::detail
