#pragma once

// How the library tells a plan that is being traced what it may assume, and must check at each call.

#include <memory>
#include <string>

#include "ndtape/dispatch/interceptor.hpp"

namespace ndtape::detail {

class PlanGuards {
 public:
  /// The function has read a switch, such as a layer's mode. There is a plan for each value.
  virtual void read_setting(std::shared_ptr<const bool> setting) = 0;
  /// The function has changed state that is no array's elements, which a plan could not do again.
  virtual void changed_setting() = 0;
  /// The array is not expected to change, so work on it can be folded for as long as it does not.
  virtual void expect_constant(const NDArray& x) = 0;
  /// The array has to be computed even if nothing reads it, because that may fail.
  virtual void require_computed(const NDArray& x) = 0;
  /// The ops from here on belong to the graph node of this name, or for an empty one to none.
  virtual void at_node(std::string name) = 0;

 protected:
  ~PlanGuards() = default;
};

/// Whether the thread is tracing a plan.
inline bool is_compiling() noexcept { return interceptors.guards != nullptr; }

/// Whether optimisers leave this parameter alone.
inline bool is_frozen(const NDArray& x) {
  if (is_compiling()) [[unlikely]]
    interceptors.guards->read_setting({std::make_shared<StorageRef>(Internals::storage(x)), &storage(x).frozen});
  return storage(x).frozen;
}

}  // namespace ndtape::detail
