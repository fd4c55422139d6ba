#pragma once

namespace ndtape {
namespace detail {
class Interceptor;
}

struct FiniteGuardOptions {
  /// Whether only NaN is refused.
  bool allow_infinities = false;
};

/// While one lives, the first op or gradient rule of its thread that makes a NaN or an infinity throws an Error, and so
/// does one that computes on a NaN from elsewhere. An infinity that the program supplies, such as a mask, may flow on.
class FiniteGuard {
 public:
  explicit FiniteGuard(const FiniteGuardOptions& options = {});
  ~FiniteGuard();
  FiniteGuard(const FiniteGuard&) = delete;
  FiniteGuard& operator=(const FiniteGuard&) = delete;

 private:
  detail::Interceptor* observer_;
};

}  // namespace ndtape
