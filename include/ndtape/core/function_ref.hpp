#pragma once

#include <type_traits>
#include <utility>

namespace ndtape::detail {

template <class Signature> class FunctionRef;

/// A callable that is borrowed for the length of a call: two pointers and no allocation.
template <class Result, class... Args> class FunctionRef<Result(Args...)> {
 public:
  template <class F>
    requires(!std::is_same_v<F, FunctionRef>)
  FunctionRef(const F& f) noexcept
      : object_(static_cast<const void*>(&f)), call_([](const void* object, Args... args) -> Result {
          return (*static_cast<const F*>(object))(std::forward<Args>(args)...);
        }) {}

  Result operator()(Args... args) const { return call_(object_, std::forward<Args>(args)...); }

 private:
  const void* object_;
  Result (*call_)(const void*, Args...);
};

}  // namespace ndtape::detail
