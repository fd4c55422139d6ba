#pragma once

#include "ndtape/ops/random.hpp"

namespace ndtape::detail {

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
