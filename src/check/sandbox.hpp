#pragma once

#include <unordered_map>

#include "ndtape/core/workspace.hpp"
#include "ndtape/dispatch/interceptor.hpp"
#include "runtime/random_state.hpp"

namespace ndtape::detail {

/// Keeps a check from leaving any mark: the caller's tapes do not see it, it draws from a copy of the default
/// generator, and whatever the function writes to arrays that outlive a call is undone.
class Sandbox final : private Interceptor {
 public:
  Sandbox();
  ~Sandbox() override;

  /// Makes one call of the function. With `replay`, from the arrays and random state that the first one had.
  template <class F> auto run(bool replay, const F& call) {
    begin_call(replay);
    struct InCall {
      ~InCall() { sandbox.end_call(); }
      Sandbox& sandbox;
    } const in_call{*this};
    return call();
  }

  /// Whether the function has written to an array that outlived its call, other than a generator's state.
  bool has_written() const;

 private:
  struct Backup {
    NDArray whole;
    NDArray elements;
  };

  void before_write(const NDArray& x, bool through_pointer) override;
  void begin_call(bool replay);
  void end_call() noexcept;
  void restore() noexcept;

  Unobserved unobserved_;
  OutsideWorkspaces outside_;
  random::Generator generator_ = random::default_generator();
  DefaultGeneratorScope generator_scope_{generator_};
  std::unordered_map<const Storage*, Backup> backups_;
  NewStorages made_in_call_;
  bool in_call_ = false;
};

}  // namespace ndtape::detail
